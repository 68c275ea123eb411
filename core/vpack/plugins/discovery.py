"""Which languages are installed. Finding one imports nothing."""

import re
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import EntryPoint, distributions

from vpack.errors import InputError, PluginError

GROUP = "vpack.languages"


@dataclass(frozen=True)
class LanguageEntry:
    code: str
    distribution: str
    version: str
    entry_point: EntryPoint

    @property
    def provider(self) -> str:
        return f"{self.distribution} {self.version}"

    def __str__(self) -> str:
        return f"plugin {self.provider} (language {self.code!r})"


def installed_languages() -> list[LanguageEntry]:
    """List every entry point, even two with the same code: pluggy's own loader would skip the second silently."""
    found: dict[str, list[LanguageEntry]] = {}
    for distribution in distributions():
        with suppress(TypeError, ValueError, KeyError, OSError):  # damaged metadata must not hide the other plugins
            if points := distribution.entry_points.select(group=GROUP):
                metadata = distribution.metadata
                name, version = metadata["Name"] or "unnamed", metadata["Version"]
                entries = [LanguageEntry(point.name.lower(), name, version, point) for point in points]
                found.setdefault(re.sub(r"[-_.]+", "-", name).lower(), entries)  # the first on the path is imported
    return sorted((entry for entries in found.values() for entry in entries), key=lambda one: (one.code, one.provider))


def is_installed(code: str) -> bool:
    return any(entry.code == code.strip().lower() for entry in installed_languages())


def checked_code(code: str) -> str:
    """Give a new language's code in lower case. It becomes the name of folders, modules and an app's resources."""
    if not re.fullmatch(r"[a-z][a-z0-9]{1,15}([-_][a-z0-9]{1,15}){0,3}", lower := code.strip().lower()):
        raise InputError(f"{code!r} cannot be a language code; use ASCII letters, digits and '-', as in ko or pt-BR")
    return lower


def require_language(code: str, has_source: bool) -> None:
    """Refuse a code that has no plugin, unless it is well formed and comes with a model."""
    if not is_installed(code):
        checked_code(code)
        if not has_source:
            raise InputError(unknown_language(code, "name a model with --source, which `vpack train` can make"))


def unknown_language(code: str, remedy: str = "start a plugin with `vpack plugins new`") -> str:
    codes = " or ".join(dict.fromkeys(entry.code for entry in installed_languages()))
    return f"language {code!r} is not installed; {f'choose {codes}, or ' if codes else ''}{remedy}"


def no_plugin_note(code: str) -> str:
    """Name the installed languages, as the code may be a slip for one of them."""
    codes = ", ".join(dict.fromkeys(entry.code for entry in installed_languages())) or "no language"
    return f"No plugin is installed for {code!r}, so it gets vpack's defaults. There are plugins for {codes}."


def find_language(code: str) -> LanguageEntry:
    claimants = [entry for entry in installed_languages() if entry.code == code.strip().lower()]
    if not claimants:
        raise InputError(unknown_language(code))
    if len(claimants) > 1:
        providers = " and ".join(entry.provider for entry in claimants)
        raise PluginError(f"language {code!r} is claimed by both {providers}; uninstall one, or give it another code")
    entry = claimants[0]
    if not EntryPoint.pattern.match(entry.entry_point.value):
        raise PluginError(f"{entry}: its entry point {entry.entry_point.value!r} is not a module's name; correct it")
    return entry
