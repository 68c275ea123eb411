"""`plugins list` and `plugins new`. `plugins check` is `vpack.testing.check_plugin`."""

from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from string import Template

from vpack.errors import InputError, VpackError
from vpack.io.hashes import list_files
from vpack.plugins.defaults import Names
from vpack.plugins.discovery import LanguageEntry, checked_code, installed_languages
from vpack.plugins.language import load_language

_TEMPLATES = {
    "pyproject.toml": "pyproject.toml",
    "README.md": "README.md",
    "src/$module/__init__.py": "hooks.py",
    "src/$module/texts.py": "texts.py",
    "tests/test_plugin.py": "test_plugin.py",
}


@dataclass(frozen=True)
class PluginInfo:
    code: str
    distribution: str
    version: str
    module: str
    hooks: tuple[str, ...] = ()
    broken: bool = False
    error: str | None = None


def list_plugins() -> list[PluginInfo]:
    """Import each plugin, and check its hooks' names and arguments. `vpack.testing` checks their answers."""
    return [_describe(entry) for entry in installed_languages()]


def _describe(entry: LanguageEntry) -> PluginInfo:
    info = PluginInfo(entry.code, entry.distribution, entry.version, entry.entry_point.value)
    try:
        return replace(info, hooks=load_language(entry.code).hooks)
    except VpackError as error:
        return replace(info, broken=True, error=str(error))


def new_plugin(code: str, folder: Path | str) -> list[Path]:
    """Write an installable plugin for a language code into a new or empty folder, and return its files."""
    code, folder = checked_code(code), Path(folder)
    if code == "coreml":
        raise InputError("'coreml' cannot be a plugin's code, as vpack-coreml is vpack itself; choose another")
    module = "vpack_" + code.replace("-", "_")
    for entry in installed_languages():
        if entry.code == code or entry.entry_point.value == module:
            raise InputError(f"the code {code!r} is taken by {entry}; choose another, such as {code}-mine")
    if folder.exists() and (not folder.is_dir() or list_files(folder)):
        raise InputError(f"{folder}: already exists, and is not an empty folder; name a new one")
    values = {
        "code": code,
        "module": module,
        "distribution": module.replace("_", "-"),
        "stem": Names(code).stem + "LM",
    }
    written = []
    for name, template in _TEMPLATES.items():
        text = files("vpack.plugins").joinpath(f"templates/{template}.tmpl").read_text(encoding="utf-8")
        path = folder / Template(name).substitute(values)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(Template(text).substitute(values), encoding="utf-8")
        written.append(path)
    return written
