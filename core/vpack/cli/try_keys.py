"""`vpack try`."""

import os
import sys
from typing import Annotated

import typer

import vpack
from vpack.cli.command import Graph, Json, ReleaseFolder, Runtime, command
from vpack.errors import InputError

_COUNT = "How many suggestions to show, up to 9. Default: 3 words, or 5 conversions."


def try_keys(
    folder: ReleaseFolder,
    count: Annotated[int | None, typer.Option(metavar="N", help=_COUNT)] = None,
    graph: Graph = None,
    runtime: Runtime = None,
    as_json: Json = False,
) -> None:
    """Type in the terminal, and watch the suggestions. Keys may also be piped in."""
    screen = next((stream for stream in (sys.stdout, sys.stderr) if stream.isatty()), None)
    # Not sys.stdin, which a child process loses. A byte that is not UTF-8 becomes a key that does nothing.
    with command(as_json) as out, open(0, encoding="utf-8-sig", errors="surrogateescape", closefd=False) as keys:
        from vpack.cli.screen import status_line, type_in_terminal
        from vpack.commands.try_keys import MAX_KEYS, Keyboard

        if is_piped := not os.isatty(0):
            piped = keys.read(MAX_KEYS + 2).removesuffix("\n")  # `echo` adds that line break
            state = vpack.try_keys(folder, piped, count, graph=graph, runtime=runtime)
        elif screen:
            type_in_terminal(keyboard := Keyboard(folder, count, graph, runtime), keys, screen)
            state = keyboard.state
        else:
            raise InputError("there is no terminal to draw on; leave one output unredirected, or pipe keys in")
        if as_json:
            out.json(state)
            return
        for line in (state.text + state.reading).split("\n"):
            out.line(line)
        if is_piped:
            out.table(enumerate(state.suggestions, start=1))
            out.line(status_line(state), dim=True)
