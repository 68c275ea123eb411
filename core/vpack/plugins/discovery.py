"""Which languages are installed. Finding one imports nothing."""

from __future__ import annotations

from dataclasses import dataclass
from importlib.metadata import EntryPoint, entry_points

from vpack.errors import InputError, PluginError

GROUP = "vpack.languages"


@dataclass(frozen=True)
class LanguageEntry:
    code: str
    provider: str
    """The distribution's name and version."""
    entry_point: EntryPoint

    @classmethod
    def of(cls, entry_point: EntryPoint) -> LanguageEntry:
        distribution = entry_point.dist
        provider = f"{distribution.name} {distribution.version}" if distribution else entry_point.module
        return cls(entry_point.name.lower(), provider, entry_point)


def installed_languages() -> list[LanguageEntry]:
    """Every entry, a code's second claimant included: pluggy's own loader would skip that one silently."""
    return sorted(map(LanguageEntry.of, entry_points(group=GROUP)), key=lambda entry: (entry.code, entry.provider))


def unknown_language(code: str) -> str:
    codes = " or ".join(dict.fromkeys(entry.code for entry in installed_languages()))
    choice = f"choose {codes}, or " if codes else ""
    return f"language {code!r} is not installed; {choice}start a plugin with `vpack plugins new`"


def find_language(code: str) -> LanguageEntry:
    claimants = [entry for entry in installed_languages() if entry.code == code.strip().lower()]
    if not claimants:
        raise InputError(unknown_language(code))
    if len(claimants) > 1:
        providers = " and ".join(entry.provider for entry in claimants)
        raise PluginError(f"language {code!r} is claimed by both {providers}; uninstall one, or give it another code")
    return claimants[0]
