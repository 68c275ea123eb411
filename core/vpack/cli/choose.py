"""`vpack choose`."""

from pathlib import Path
from typing import Annotated

import typer

import vpack
from vpack.cli.frame import Graph, ReleaseFolder, Runtime, command, print_error
from vpack.errors import InputError

UNCALIBRATED = "The probabilities are uncalibrated: they rank the options, and are not chances of being right."


def choose(
    folder: ReleaseFolder,
    rows: Annotated[Path, typer.Option(metavar="FILE", help="JSON Lines of {id, state, question, options}.")],
    graph: Graph = None,
    runtime: Runtime = None,
    no_cache: Annotated[bool, typer.Option("--no-cache", help="Read the state again for every row.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print only JSON Lines: one object for each row.")] = False,
) -> None:
    """Answer multiple-choice questions with a chat model. The probabilities are uncalibrated."""
    answered = failed = 0
    with command(as_json) as out:
        for result in vpack.choose(folder, rows, graph=graph, runtime=runtime, cache=not no_cache):
            if as_json:
                out.json(result, indent=None)
            if isinstance(result, vpack.BadRow):
                failed += 1
                print_error(result.error)
                continue
            answered, ran_on = answered + 1, f"{result.graph} graph, {result.runtime} runtime"
            if not as_json:
                shares = zip(result.option_ids, result.probabilities, strict=True)
                listed = ", ".join(f"{option} {share:.1%}" for option, share in shares)
                out.line(f"{result.id}: {result.best}  ({listed}; token mass {result.allowed_token_mass:.1%})")
        if answered and not as_json:
            out.line(f"{ran_on}. {UNCALIBRATED}", dim=True)
    if failed:
        print_error(f"{failed:,} of {answered + failed:,} rows got no answer")
        raise typer.Exit(InputError.exit_status)
