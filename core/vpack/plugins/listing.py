"""Every installed plugin with its state. Each is imported in a process of its own, where it can harm no other."""

from __future__ import annotations

import json
import os
import select
import signal
import sys
from dataclasses import dataclass, replace
from typing import NoReturn

from vpack.errors import VpackError
from vpack.plugins.discovery import LanguageEntry, find_language, installed_languages
from vpack.plugins.language import Language

IMPORT_SECONDS = 60.0
_NEW_INTERPRETER = """
import sys
_, code, descriptor, *sys.path = sys.argv
from vpack.plugins.listing import _report, find_language
_report(find_language(code), int(descriptor))
"""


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
    """Imports each plugin and checks its hooks' names and arguments. `vpack.testing` checks their answers."""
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
    reading, writing = os.pipe()
    child = _start_child(entry, writing)
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        try:
            in_time = select.select([pipe], [], [], IMPORT_SECONDS)[0]
            answer = pipe.readline() if in_time else b""
        finally:
            os.kill(child, signal.SIGKILL)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if answer:
        hooks, error = json.loads(answer)
        return hooks, error
    ending = f"status {status}" if status >= 0 else f"signal {-status}"
    cause = f"it ended the process with {ending}" if in_time else f"it took over {IMPORT_SECONDS:g} s"
    return [], f"{entry} failed to import: {cause}; fix or uninstall the plugin"


def _start_child(entry: LanguageEntry, descriptor: int) -> int:
    """A fork costs a few milliseconds, but macOS's libraries may crash in one; there a new interpreter starts."""
    if sys.platform == "linux":
        if (child := os.fork()) == 0:
            _report(entry, descriptor)
        return child
    os.set_inheritable(descriptor, True)
    command = [sys.executable, "-P", "-c", _NEW_INTERPRETER, entry.code, str(descriptor), *map(str, sys.path)]
    silent = [(os.POSIX_SPAWN_OPEN, standard, os.devnull, os.O_RDWR, 0) for standard in (1, 2)]
    return os.posix_spawn(sys.executable, command, os.environ, file_actions=silent)


def _report(entry: LanguageEntry, descriptor: int) -> NoReturn:
    try:
        with open(os.devnull, "r+") as nowhere, os.fdopen(descriptor, "w") as pipe:  # noqa: PTH123
            for standard in (0, 1, 2):
                os.dup2(nowhere.fileno(), standard)
            sys.stdin = sys.stdout = sys.stderr = nowhere
            try:
                pipe.write(json.dumps([Language.of_entry(entry).hooks, None]) + "\n")
            except VpackError as error:
                pipe.write(json.dumps([[], str(error)]) + "\n")
    finally:
        os._exit(1)
