"""`vpack evaluate` and `vpack diff`."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

import vpack
from vpack.cli.command import Force, Graph, Json, ReleaseFolder, Runtime, command
from vpack.cli.output import RUNTIMES_HERE, Output, showing_progress
from vpack.messages import counted, size_text

_SHOWN_ROWS = 12
_CASES = (
    "JSON Lines, CSV or TSV of context, answer, and candidates, a typed word or a reading; or a benchmark's folder."
)
_CHARACTERS = "With --text: score about this many characters (40,000), and type a tenth of that."
_BASELINE = "The model's FP32 source (a path, hf:ORG/NAME or `starter`), another release of it, or saved scores."


def evaluate(
    folder: ReleaseFolder,
    cases: Annotated[Path | None, typer.Option(metavar="FILE", help=_CASES)] = None,
    text: Annotated[Path | None, typer.Option(metavar="FILE", help="Plain text to predict and type instead.")] = None,
    characters: Annotated[int | None, typer.Option(metavar="N", help=_CHARACTERS)] = None,
    baseline: Annotated[str | None, typer.Option(metavar="PATH", help=_BASELINE)] = None,
    output: Annotated[Path | None, typer.Option(metavar="DIR", help="Write the scores and a summary.")] = None,
    force: Force = False,
    graph: Graph = None,
    runtime: Runtime = None,
    as_json: Json = False,
) -> None:
    """Measure how a release ranks, corrects, converts or completes. Can compare with a baseline."""
    with command(as_json) as out:
        from vpack.evaluation import grouped, summary, text_result

        given: dict[str, Any] = {"cases": cases, "text": text, "characters": characters}
        with showing_progress() as progress:
            evaluation: vpack.Evaluation | grouped.GroupedEvaluation[Any] | vpack.TextEvaluation = vpack.evaluate(
                folder,
                **given,
                baseline=baseline,
                output=output,
                force=force,
                graph=graph,
                runtime=runtime,
                progress=progress,
            )
        if as_json:
            out.json(evaluation)
            return
        if isinstance(evaluation, vpack.Evaluation):
            lines, kept = summary.summary_lines(evaluation), "per-case scores"
        elif isinstance(evaluation, grouped.GroupedEvaluation):
            lines, kept = evaluation.summary_lines(), "per-case results"
        else:
            lines, kept = text_result.summary_lines(evaluation), "the figures"
        for line in (*lines, ""):
            out.line(line)
        out.line(f"{kept.capitalize()} are in {output}" if output else f"Keep {kept} with --output.", dim=True)


def diff(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="A release.")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The release to compare with it.")],
    runtime: Runtime = None,
    as_json: Json = False,
) -> None:
    """Compare two releases' files, interfaces, sizes and quality. Across back ends, run the same probes on both."""
    with command(as_json) as out:
        from vpack.evaluation.summary import sample_lines

        found = vpack.diff(old, new, runtime=runtime)
        if as_json:
            out.json(found)
            return
        if found.identical:
            out.line("The two releases are identical, but for their reports.")
            return
        out.line(f"{old} → {new}: {'the same model' if found.same_model else 'two different models'}", bold=True)
        sections: dict[str, list[tuple[str, ...]]] = {
            "Sizes": list(map(_size_row, found.sizes)),
            "Quality, as each build recorded it against FP32": list(map(_row, found.quality)),
            "Settings": list(map(_row, found.settings)),
            "Tensor formats": _tensor_rows(found.tensors),
            "Interfaces": _interface_rows(found.interfaces),
            "Files": _file_rows(found.files),
        }
        for title, rows in sections.items():
            out.line(title if rows else f"{title}: the same", bold=True)
            out.table(rows[:_SHOWN_ROWS])
            if len(rows) > _SHOWN_ROWS:
                out.line(f"  and {len(rows) - _SHOWN_ROWS} more; --json lists them all", dim=True)
        for line in sample_lines(found.old_samples, found.new_samples, ("old", "new")):
            out.line(line)
        if found.shared_probes or found.not_replayed:
            _print_shared_probes(out, found)
        elif found.old_samples and found.new_samples:
            out.line(f"The samples ran on {RUNTIMES_HERE[found.runtime]}.", dim=True)


def _print_shared_probes(out: Output, found: "vpack.Diff") -> None:
    if (both := found.shared_probes) is None:
        out.line(f"The same probes were not run on both, as {found.not_replayed}.", bold=True)
    else:
        verdict = "they agree" if both.passed else "they DO NOT agree"
        out.line(f"The same probes on both: {verdict} under the strict rule", bold=True)
        out.line(
            f"  {counted(both.probes, 'probe')}, {counted(both.values, 'value')}, "
            f"largest difference {both.max_abs:.1e}, {both.tolerance_used:.0%} of tolerance"
        )
        if found.tensors:
            out.line("  They store some tensors in different formats, so their weights differ too.")
    out.table([("old ran on", RUNTIMES_HERE[found.runtime]), ("new ran on", RUNTIMES_HERE[found.new_runtime])])


def _row(pair: "vpack.Difference") -> tuple[str, ...]:
    def shown(value: object) -> str:
        if isinstance(value, float):
            return f"{value:.4g}"
        return "-" if value is None else str(value)[: 12 if pair.name.endswith("sha256") else None]

    return (pair.name, shown(pair.old), "→", shown(pair.new))


def _state(pair: "vpack.Difference") -> str:
    return "added" if pair.old is None else "removed" if pair.new is None else "changed"


def _tensor_rows(tensors: Iterable["vpack.Difference"]) -> list[tuple[str, ...]]:
    names: dict[tuple[str, str], list[str]] = {}
    for pair in tensors:
        names.setdefault((pair.old or "-", pair.new or "-"), []).append(pair.name)
    return [
        (each[0] if len(each) == 1 else counted(len(each), "tensor"), old, "→", new)
        for (old, new), each in names.items()
    ]


def _interface_rows(lines: Sequence["vpack.Difference"]) -> list[tuple[str, ...]]:
    """Collapse an added or removed graph into one row, without its functions, inputs and outputs."""
    whole = {pair.name.split()[0] for pair in lines if pair.name.endswith(" resource") and _state(pair) != "changed"}
    return [_row(pair) for pair in lines if pair.name.partition("/")[0] not in whole]


def _file_rows(files: Iterable["vpack.Difference"]) -> list[tuple[str, ...]]:
    """Collapse the files of a package into one row."""
    from vpack.backends import MODEL_SUFFIXES  # not at the start of every command

    content = re.compile(f"({'|'.join(map(re.escape, MODEL_SUFFIXES))})/.*")
    names = ((_state(pair), content.sub(r"\1", pair.name)) for pair in files)
    return list(dict.fromkeys(names))


def _size_row(pair: "vpack.Difference") -> tuple[str, ...]:
    old, new = ("-" if size is None else size_text(size) for size in (pair.old, pair.new))
    return (pair.name, old, "→", new, f"{pair.new / pair.old - 1:+.1%}" if pair.old and pair.new else "")
