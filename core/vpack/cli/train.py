"""`vpack train`."""

import math
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

import vpack
from vpack.cli.command import Force, Json, command
from vpack.cli.output import print_notes, shell_path, showing_progress


def train(
    lang: Annotated[str, typer.Option(metavar="CODE", help="The language, such as de or pt-BR. It needs no plugin.")],
    text: Annotated[
        list[Path], typer.Option(metavar="FILE", help="Plain text, a sentence or a paragraph on each line. Repeatable.")
    ],
    output: Annotated[Path, typer.Option(metavar="DIR", help="The bundle's folder.")],
    parameters: Annotated[
        str | None,
        typer.Option(metavar="N", help="The model's size, from 1M to 50M. Default: 3 layers of width 128."),
    ] = None,
    vocabulary: Annotated[
        int | None, typer.Option(metavar="N", help="The most tokens. Default: the language's, or all of --from's.")
    ] = None,
    source: Annotated[
        str | None,
        typer.Option("--from", metavar="SOURCE", help="A model to go on from: a path, hf:ORG/NAME, or `starter`."),
    ] = None,
    tokenizer: Annotated[
        Path | None, typer.Option(metavar="PATH", help="That model's tokenizer, if it is not beside it.")
    ] = None,
    device: Annotated[str, typer.Option(metavar="NAME", help="cpu, cuda, or mps for Apple's GPU.")] = "cpu",
    steps: Annotated[
        int | None, typer.Option(metavar="N", help="Default: as suits the model's size, or fewer for a short text.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="The same seed gives the same model.")] = 0,
    licence: Annotated[str | None, typer.Option(metavar="TEXT", help="Of the weights, for their provenance.")] = None,
    credit: Annotated[list[str] | None, typer.Option(metavar="TEXT", help="A source of the text. Repeatable.")] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Train a new model on text, or cut and adapt one. Run it again to go on after an interruption."""
    with command(as_json) as out:
        with _saying_how_to_go_on(output), showing_progress() as progress:
            done = vpack.train(
                lang,
                text,
                output,
                parameters=parameters,
                vocabulary=vocabulary,
                source=source,
                tokenizer=tokenizer,
                device=device.lower(),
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
        resumed = f", going on from step {done.resumed_at:,}" * bool(done.resumed_at)
        out.table(
            [
                ("model", f"{done.parameters:,} parameters, {done.vocab_size:,} tokens"),
                ("steps", f"{done.steps:,} of {done.tokens_per_step:,} tokens, with seed {done.seed}{resumed}"),
                ("speed", f"{done.tokens_per_second:,.0f} tokens a second on {done.device}"),
                ("held-out loss", f"{loss}, from {done.losses[0]:.3f} before"),
            ]
        )
        if (best := min(done.losses, key=done.losses.__getitem__)) and done.losses[best] < done.held_out_loss - 0.1:
            print_notes(out, [f"the loss was lowest at step {best:,}; give more text or fewer --steps."])
        print_notes(out, done.notes)
        out.line(f"Next: vpack build --lang {shlex.quote(lang)} --source {shell_path(output)}")


@contextmanager
def _saying_how_to_go_on(output: Path) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        from vpack.training.checkpoint import has_checkpoint

        if has_checkpoint(output):
            typer.echo("The run is saved. Run the same command to go on with it.", err=True)
        raise
