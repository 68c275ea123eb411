"""A config file: `[defaults]`, `[targets.NAME]` for each release, and `[swift]`. Validated whole, before any work."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli

from vpack.config.settings import (
    DEFAULT_LEXICON,
    INPUT_KEYS,
    LIST_KEYS,
    NO_LEXICON,
    KeyPath,
    Settings,
    as_flag,
    asset_table,
    expand_home,
    make_settings,
)
from vpack.errors import InputError, suggest
from vpack.io.hashes import is_safe_name
from vpack.io.text import read_text
from vpack.messages import shortened
from vpack.types import HUB_PREFIX

MAX_CONFIG_BYTES = 1_000_000
# Each target is checked with all the defaults, so the work is the product of these two.
MAX_TARGETS, MAX_OVERRIDES = 256, 2_000
# Parsing time is quadratic in the parts of a dotted key: a file within tomli's own limits can take over a minute.
_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_DEEP_KEY = re.compile(rf"^[ \t\[]*+(?:{_KEY_PART}[ \t]*+\.[ \t]*+){{16}}", re.MULTILINE)
_TABLES = ("defaults", "targets", "swift")
_SWIFT_KEYS = ("output", "targets")
# Values for the keys that a target or a flag may still add, so that a table can be validated by itself.
_PLACEHOLDERS = {"lang": "any", "max_size": "1GB", "cases": "any"}
_FULL_WIDTH = re.compile(r"[＝，：［］＃“”‘’]|[^\S \t]")


@dataclass(frozen=True)
class ConfigTarget:
    name: str
    settings: Settings
    """Its `output` is the target's own folder."""
    origin: str
    """The file and table, for messages."""


@dataclass(frozen=True)
class SwiftTable:
    output: Path
    targets: tuple[str, ...]


def read_config(path: Path, flags: Mapping[str, Any], chosen: Sequence[str] = ()) -> list[ConfigTarget]:
    """Read the chosen targets, or all. A flag overrides a target's value, which overrides a default."""
    document, chosen = _parse(path), [chosen] if isinstance(chosen, str) else chosen
    for key, table in document.items():
        if key not in _TABLES:
            hint = (
                "put it under [defaults] or [targets.NAME]" if key in Settings.model_fields else suggest(key, _TABLES)
            )
            raise InputError(f"{path}: unknown key {key!r}; {hint}")
        _require_table(table, path, key)
    defaults, tables = document.get("defaults", {}), document.get("targets", {})
    if not tables:
        raise InputError(f'{path}: has no target; add a table such as [targets.NAME] with lang = "CODE"')
    if len(tables) > MAX_TARGETS:
        raise InputError(f"{path}: {len(tables):,} targets is over the limit of {MAX_TARGETS}; split the file")
    _check_table(defaults, path, ("defaults",))
    targets: dict[str, ConfigTarget] = {}
    for name, table in tables.items():
        _require_table(table, path, f"targets.{name}")
        if not is_safe_name(name):
            raise InputError(f"{path}: targets.{name}: not a plain folder name; use letters, digits, '.', '-' and '_'")
        if twin := targets.get(name.lower()):
            raise InputError(f"{path}: targets {twin.name} and {name} would share a folder on a Mac; rename one")
        _check_table(table, path, ("targets", name))
        is_chosen = not chosen or name.lower() in map(str.lower, chosen)
        own, asked = (str(side.get("lang", "")).strip().lower() for side in (defaults | table, flags))
        if is_chosen and own and asked not in ("", own):  # it would replace one language's release with another's
            raise InputError(f"{path}: targets.{name} is for {own!r}, not --lang {asked}; choose targets with --target")
        # A flag that completes one target, such as --max-size, must not make the others look incomplete.
        given = flags if is_chosen else {key: flags[key] for key in flags.keys() & _PLACEHOLDERS.keys()}
        targets[name.lower()] = _target(path, name, defaults, table, given)
    for name in chosen:
        if name.lower() not in targets:
            raise InputError(f"{path}: has no target {name!r}; {suggest(name, tables)}")
    return [targets[name] for name in dict.fromkeys(map(str.lower, chosen)) or targets]


def read_swift_table(path: Path) -> SwiftTable | None:
    """Read `[swift]`, if there is one, from a file that `read_config` accepts."""
    document = _parse(path)
    if (table := document.get("swift")) is None:
        return None
    if unknown := [key for key in table if key not in _SWIFT_KEYS]:
        raise InputError(f"{path}: swift: unknown key {unknown[0]!r}; {suggest(unknown[0], _SWIFT_KEYS)}")
    if not isinstance(output := table.get("output"), str) or not output.strip() or "\0" in output:
        raise InputError(f'{path}: swift.output must name the package\'s folder; write output = "Models"')
    known = {name.lower(): name for name in document["targets"]}
    names = table.get("targets", list(known))
    names = names.split(",") if isinstance(names, str) else names
    if not isinstance(names, list) or not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"{path}: swift.targets must list one or more targets; leave it out for all of them")
    if unknown := [name for name in names if name.strip().lower() not in known]:
        raise InputError(f"{path}: swift.targets: there is no target {unknown[0]!r}; {suggest(unknown[0], known)}")
    return SwiftTable(path.parent / expand_home(output.strip()), tuple(known[name.strip().lower()] for name in names))


def _parse(path: Path) -> dict[str, Any]:
    text = read_text(path, MAX_CONFIG_BYTES)
    try:
        if not _DEEP_KEY.search(text):
            repr(document := tomli.loads(text))  # a message may have to quote any value
            return document
    except tomli.TOMLDecodeError as error:
        line = text.split("\n")[error.lineno - 1]
        cause = f"not valid TOML ({error.msg}) in {shortened(line.strip(' '))!r}"
        raise InputError(f"{path}, line {error.lineno}: {cause}; {_remedy(error, line)}") from None
    except (RecursionError, ValueError):
        pass
    raise InputError(f"{path}: nested too deeply or holds an absurd number; is it the right file?")


def _remedy(error: tomli.TOMLDecodeError, line: str) -> str:
    if error.msg.startswith(("Cannot overwrite", "Cannot declare")):
        return "it is given twice, so remove one"
    if found := _FULL_WIDTH.search(line):
        return f"replace {found[0]!r} with its plain ASCII form"
    return "write key = value, with text in quotes, '/' in paths, and true or false in lower case"


def _require_table(value: Any, path: Path, key: str) -> None:
    if not isinstance(value, dict):
        raise InputError(f"{path}: {key} must be a table; write its keys under [{key}], with single brackets")


def _check_table(table: Mapping[str, Any], path: Path, place: KeyPath) -> None:
    """Validate a table by itself, so that a value is checked even if a target or a flag overrides it."""
    if isinstance(overrides := table.get("overrides"), dict) and len(overrides) > MAX_OVERRIDES:
        raise InputError(
            f"{path}: {'.'.join(place)}.overrides has {len(overrides):,} entries, over the limit of "
            f"{MAX_OVERRIDES:,}; name many tensors at once with '*'"
        )
    make_settings(_PLACEHOLDERS | dict(table), lambda key: f"{path}: {'.'.join((*place, *key))}")


def _target(
    path: Path, name: str, defaults: Mapping[str, Any], table: Mapping[str, Any], flags: Mapping[str, Any]
) -> ConfigTarget:
    defaults, table = (_with_asset_paths(side, path) for side in (defaults, table))
    values = {**defaults, **table}
    for key in defaults.keys() & table.keys():
        if isinstance(defaults[key], dict) and isinstance(table[key], dict):
            # The target's own entries come first, since the first override that matches decides.
            values[key] = table[key] | {
                inner: value for inner, value in defaults[key].items() if inner not in table[key]
            }
    if "calibration" not in table and str((values | dict(flags)).get("recipe")).strip().lower() == "fp32":
        values.pop("calibration", None)  # TOML cannot unset a default
    for key in (*INPUT_KEYS, "output"):
        if isinstance(value := values.get(key), str):
            is_hub = key == "source" and value.strip().lower().startswith(HUB_PREFIX)
            values[key] = value.strip() if is_hub else path.parent / expand_home(value.strip())
    for key in values.keys() & LIST_KEYS:
        listed = [each.strip() for each in ([values[key]] if isinstance(values[key], str) else values[key])]
        words = (str(DEFAULT_LEXICON), str(NO_LEXICON)) if key == "lexicon" else ()
        values[key] = [each if each in words else path.parent / expand_home(each) for each in listed]

    def locate(key: KeyPath) -> str:
        return as_flag(key) if key and key[0] in flags else f"{path}: {'.'.join(('targets', name, *key))}"

    settings = make_settings(values | dict(flags), locate)
    output = (settings.output or Path("dist")) / name
    settled = {"output": output, "asset": {**values.get("asset", {}), **settings.asset}}
    return ConfigTarget(name, settings.model_copy(update=settled), f"{path}: targets.{name}")


def _with_asset_paths(table: Mapping[str, Any], config: Path) -> Mapping[str, Any]:
    if "asset" not in table:
        return table
    files = asset_table(table["asset"]).items()
    return {**table, "asset": {name: config.parent / expand_home(str(file).strip()) for name, file in files}}
