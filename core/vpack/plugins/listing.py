"""List the installed plugins. Each is imported in a subprocess, so that a broken one cannot affect the others."""

import json
import os
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

from vpack.errors import VpackError
from vpack.plugins.discovery import LanguageEntry, find_language, installed_languages
from vpack.plugins.language import load_language
from vpack.processes import ending, run_isolated

IMPORT_SECONDS = 60.0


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
    installed = installed_languages()
    return [_describe(entry, installed) for entry in installed]


def _describe(entry: LanguageEntry, installed: list[LanguageEntry]) -> PluginInfo:
    info = PluginInfo(entry.code, entry.distribution, entry.version, entry.entry_point.value)
    try:
        hooks, error = _try_in_child(find_language(entry.code, installed))
    except VpackError as refusal:
        hooks, error = [], str(refusal)
    return replace(info, hooks=tuple(hooks), broken=error is not None, error=error)


def _try_in_child(entry: LanguageEntry) -> tuple[list[str], str | None]:
    # The answer comes in a file: a process that the plugin starts would keep a pipe open.
    with tempfile.NamedTemporaryFile(prefix="vpack-plugin-") as file:
        try:
            status = run_isolated(_report, [entry.code, file.name], IMPORT_SECONDS)
            cause = f"it ended the process with {ending(status)}"
        except TimeoutError:
            cause = f"it took over {IMPORT_SECONDS:g} s"
        answer = file.read()
    hooks, error = json.loads(answer) if answer else ([], f"{entry} failed to import: {cause}; fix or uninstall it")
    return hooks, error


def _report(code: str, file: str) -> NoReturn:
    """Write the plugin's hooks or its error as JSON, and discard what the plugin prints."""
    sys.stdout = sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115
    for standard in (1, 2):
        os.dup2(sys.stdout.fileno(), standard)
    try:
        Path(file).write_text(json.dumps([load_language(code).hooks, None]))
    except VpackError as error:
        Path(file).write_text(json.dumps([[], str(error)]))
    os._exit(0)  # do not wait for threads that the plugin started
