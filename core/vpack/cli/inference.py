"""`vpack score`, `complete`, `convert`, `generate` and `choose`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

import vpack
from vpack.cli.command import Graph, Json, ReleaseFolder, Runtime, command
from vpack.cli.output import Output, print_error
from vpack.errors import InputError
from vpack.messages import counted

UNCALIBRATED = "The probabilities are uncalibrated: they rank the options, and are not chances of being right."
_READING = "What was typed, such as pinyin, kana or romaji."


def score(
    folder: ReleaseFolder,
    candidates: Annotated[list[str], typer.Argument(metavar="CANDIDATE...", help="Texts that could come next.")],
    context: Annotated[str, typer.Option(metavar="TEXT", help="The text before the candidates.")] = "",
    reading: Annotated[str | None, typer.Option(metavar="TEXT", help=_READING)] = None,
    prior: Annotated[
        list[float] | None,
        typer.Option(metavar="X", help="Added to a score. Give one for each candidate, in order."),
    ] = None,
    whole_words: Annotated[bool, typer.Option("--whole-words", help="Also score that the word ends there.")] = False,
    keep_end: Annotated[
        bool, typer.Option("--keep-end/--whole-context", help="Cut a context that cannot be read whole, or refuse it.")
    ] = True,
    graph: Graph = None,
    runtime: Runtime = None,
    as_json: Json = False,
) -> None:
    """Rank candidates by their log-probability after a context, and a reading."""
    with command(as_json) as out:
        scores = vpack.score(
            folder,
            context,
            candidates,
            priors=prior or None,
            reading=reading,
            whole_words=whole_words,
            keep_end=keep_end,
            graph=graph,
            runtime=runtime,
        )
        if as_json:
            out.json(scores)
            return
        columns = {"log p": "lm_score"} if reading is None else {"gen": "gen_score", "lm": "lm_score"}
        _print_ranking(out, scores, {"final": "final_score"} | columns if prior or reading is not None else columns)
        work = "" if scores.multiply_adds is None else f", {scores.multiply_adds / 1e6:,.1f} M multiply-adds"
        out.line(_cost(scores) + work, dim=True)
        if not context:
            out.line("Scored as the start of a text; give the text before the candidates with --context.", dim=True)


def _cost(result: "vpack.Scores | vpack.Completions | vpack.Conversions") -> str:
    return f"{result.graph} graph, {result.runtime} runtime: {counted(result.calls, 'call')}"


def _print_ranking(out: Output, scores: "vpack.Scores", columns: dict[str, str]) -> None:
    rows = []
    for place, item in enumerate(scores.ranked(), start=1):
        values = (getattr(item, name) for name in columns.values())
        rows.append((place, *("-" if value is None else f"{value:.3f}" for value in values), item.text))
    out.table([("rank", *columns, "candidate"), *rows], right=list(range(len(columns) + 1)), indent="")
    for problem, count in Counter(item.problem for item in scores.candidates if item.problem).items():
        out.line(f"Note: no final score for {counted(count, 'candidate')}, as {problem}", fg="yellow")


def complete(
    folder: ReleaseFolder,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="What was typed, up to the cursor.")],
    count: Annotated[int, typer.Option(metavar="N", help="How many words to suggest.")] = 3,
    allow_offensive: Annotated[bool, typer.Option("--allow-offensive", help="Suggest blocked words too.")] = False,
    graph: Graph = None,
    runtime: Runtime = None,
    as_json: Json = False,
) -> None:
    """Suggest whole words that finish or correct the last one, or follow it."""
    with command(as_json) as out:
        found = vpack.complete(folder, text, count, allow_offensive=allow_offensive, graph=graph, runtime=runtime)
        if as_json:
            out.json(found)
            return
        shown = ((item.log_probability, item.text + " (after a space)" * item.needs_space) for item in found)
        if rows := [(place, f"{score:.3f}", word) for place, (score, word) in enumerate(shown, start=1)]:
            out.table([("rank", "score", "word"), *rows], right=[0, 1], indent="")
        else:
            out.line("No suggestions: no known word fits the last one, it is too long, or the model cannot spell it.")
        if found.correction:
            out.line(f"A space corrects {found.typed} to {found.correction}.")
        out.line(_cost(found), dim=True)


def convert(
    folder: ReleaseFolder,
    readings: Annotated[list[str] | None, typer.Argument(metavar="READING", help=_READING)] = None,
    context: Annotated[str, typer.Option(metavar="TEXT", help="The text before it.")] = "",
    count: Annotated[int, typer.Option(metavar="N", help="How many candidates to give.")] = 5,
    allow_offensive: Annotated[bool, typer.Option("--allow-offensive", help="Give blocked words too.")] = False,
    graph: Graph = None,
    runtime: Runtime = None,
    as_json: Json = False,
) -> None:
    """Convert a reading to text. To package a model, use `build`."""
    with command(as_json) as out:
        from vpack.commands.convert import open_to_convert

        reading, *others = readings or [""]
        if others or not readings or reading.startswith("--"):
            open_to_convert(folder, runtime)  # those who gave a model, and options for it, hear of `build`
            option = next((each for each in (reading, *others) if each.startswith("-")), None)
            raise InputError(
                f"there is no option {option}; see `vpack convert --help`"
                if option
                else "give one reading after the release, in quotes if it has a space or an apostrophe"
            )
        found = vpack.convert(
            folder, reading, context, count, allow_offensive=allow_offensive, graph=graph, runtime=runtime
        )
        if as_json:
            out.json(found)
            return
        rows = [
            (place, "-" if each.score is None else f"{each.score:.3f}", each.text, each.rest and f"leaves {each.rest}")
            for place, each in enumerate(found, start=1)
        ]
        if rows:
            out.table([("rank", "score", "text", ""), *rows], right=[0, 1], indent="")
        else:
            out.line("No candidates, as the reading is empty.")
        out.line(_cost(found), dim=True)


def generate(
    folder: ReleaseFolder,
    prompt: Annotated[str, typer.Argument(metavar="PROMPT", help="The text to continue.")],
    max_new_tokens: Annotated[int, typer.Option(metavar="N", help="Stop after this many tokens.")] = 32,
    temperature: Annotated[float, typer.Option(metavar="T", help="0 always takes the likeliest token.")] = 0.8,
    top_k: Annotated[int, typer.Option(metavar="N", help="Sample among this many tokens; 0 is all.")] = 50,
    top_p: Annotated[float, typer.Option(metavar="P", help="Sample within this much probability.")] = 0.9,
    seed: Annotated[int, typer.Option(metavar="N", help="The same seed gives the same text.")] = 42,
    greedy: Annotated[bool, typer.Option("--greedy", help="The same as --temperature 0.")] = False,
    phrases: Annotated[bool, typer.Option("--phrases", help="Suggest phrases instead, by beam search.")] = False,
    next_pieces: Annotated[bool, typer.Option("--next-pieces", help="List the likeliest next tokens instead.")] = False,
    graph: Graph = None,
    runtime: Runtime = None,
    as_json: Json = False,
) -> None:
    """Continue a prompt, or suggest phrases or next pieces for it."""
    with command(as_json) as out:
        if phrases and next_pieces:
            raise InputError("--phrases and --next-pieces are two different lists; ask for one")
        sampling = vpack.Sampling(
            max_new_tokens=max_new_tokens, temperature=0 if greedy else temperature, top_k=top_k, top_p=top_p, seed=seed
        )
        generator = vpack.Release.open(folder, runtime).generator(graph)
        runner = generator.engine.runner
        heading = {"prompt": prompt, "graph": runner.graph, "runtime": runner.program.runtime}
        result: object
        if phrases:
            result = heading | {"phrases": (found := generator.phrases(prompt))}
            rows = [(f"{place}.", phrase.text) for place, phrase in enumerate(found, start=1)]
        elif next_pieces:
            result = heading | {"next_pieces": (pieces := generator.next_pieces(prompt))}
            rows = [(f"{piece.probability:.2%}", repr(piece.piece)) for piece in pieces]
        else:
            result = generation = generator.generate(prompt, sampling)
        if as_json:
            out.json(result)
        elif phrases or next_pieces:
            out.table(rows, right=[0], indent="")
        else:
            for line in generation.text.split("\n"):
                out.line(line)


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
