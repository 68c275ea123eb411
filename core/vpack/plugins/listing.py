"""List the installed plugins. Each is imported in a subprocess, so that a broken one cannot affect the others."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

from vpack.errors import VpackError
from vpack.plugins.discovery import LanguageEntry, find_language, installed_languages
from vpack.plugins.language import load_language
from vpack.processes import ending, run_program

IMPORT_SECONDS = 60.0
_IN_CHILD = "import sys; _, code, *sys.path = sys.argv; from vpack.plugins.listing import _report; _report(code)"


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
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda entry: _describe(entry, installed), installed))


def _describe(entry: LanguageEntry, installed: list[LanguageEntry]) -> PluginInfo:
    info = PluginInfo(entry.code, entry.distribution, entry.version, entry.entry_point.value)
    try:
        hooks, error = _try_in_child(find_language(entry.code, installed))
    except VpackError as refusal:
        hooks, error = [], str(refusal)
    return replace(info, hooks=tuple(hooks), broken=error is not None, error=error)


def _try_in_child(entry: LanguageEntry) -> tuple[list[str], str | None]:
    try:
        ended = run_program([sys.executable, "-P", "-c", _IN_CHILD, entry.code, *map(str, sys.path)], IMPORT_SECONDS)
        # The answer is the last line, as start-up code may print too.
        if ended.stdout.endswith("]\n"):
            hooks, error = json.loads(ended.stdout.splitlines()[-1])
            return hooks, error
        cause = f"it ended the process with {ending(ended.returncode)}"
    except TimeoutError:
        cause = f"it took over {IMPORT_SECONDS:g} s"
    return [], f"{entry} failed to import: {cause}; fix or uninstall the plugin"


def _report(code: str) -> NoReturn:
    """Print the plugin's hooks or its error as JSON, and discard what the plugin itself prints."""
    with os.fdopen(os.dup(1), "w") as answer, Path(os.devnull).open("w") as nowhere:
        for standard in (1, 2):
            os.dup2(nowhere.fileno(), standard)
        try:
            answer.write(f"\n{json.dumps([load_language(code).hooks, None])}\n")
        except VpackError as error:
            answer.write(f"\n{json.dumps([[], str(error)])}\n")
    os._exit(0)  # do not wait for threads that the plugin started
