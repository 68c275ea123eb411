"""`vpack train`."""

import math
import shlex
from pathlib import Path
from typing import Annotated

import typer

import vpack
from vpack.cli.command import Force, Json, command
from vpack.cli.output import print_notes, shell_path, showing_progress


def train(
    lang: Annotated[str, typer.Option(metavar="CODE", help="The language, such as de or pt-BR. It needs no plugin.")],
    text: Annotated[Path, typer.Option(metavar="FILE", help="Plain text, a sentence or a paragraph on each line.")],
    output: Annotated[Path, typer.Option(metavar="DIR", help="The bundle's folder.")],
    steps: Annotated[
        int | None, typer.Option(metavar="N", help="Of 2,048 tokens each. Default: 1,500, or fewer for a short text.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="The same seed gives the same model.")] = 0,
    licence: Annotated[str | None, typer.Option(metavar="TEXT", help="Of the weights, for their provenance.")] = None,
    credit: Annotated[list[str] | None, typer.Option(metavar="TEXT", help="A source of the text. Repeatable.")] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Train a tokenizer and a small model on a text file, as a bundle to build."""
    with command(as_json) as out:
        with showing_progress() as progress:
            done = vpack.train(
                lang,
                text,
                output,
                steps=steps,
                seed=seed,
                licence=licence,
                credits=credit or (),
                force=force,
                progress=progress,
            )
        if as_json:
            out.json(done)
            return
        out.line(f"Trained {output} ({done.seconds:.0f} s)", bold=True)
        loss = f"{done.held_out_loss:.3f} nats a token (perplexity {math.exp(done.held_out_loss):,.1f})"
        out.table(
            [
                ("model", f"{done.parameters:,} parameters, {done.vocab_size:,} tokens"),
                ("steps", f"{done.steps:,}, with seed {done.seed}"),
                ("held-out loss", f"{loss}, from {done.losses[0]:.3f} untrained"),
            ]
        )
        if (best := min(done.losses, key=done.losses.__getitem__)) and done.losses[best] < done.held_out_loss - 0.1:
            out.line(f"Note: the loss was lowest at step {best:,}; give more text or fewer --steps.", fg="yellow")
        print_notes(out, done.notes)
        out.line(f"Next: vpack build --lang {shlex.quote(lang)} --source {shell_path(output)}")
