"""The result of evaluating on plain text: its figures and its summary."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from vpack.evaluation.result import Subject
from vpack.evaluation.summary import described, sample_lines, table
from vpack.messages import counted

FORMAT, VERSION = "vpack_text_evaluation", 1


@dataclass(frozen=True)
class TextSample:
    """One in each `every` passages of the file, with the hash of those."""

    every: int
    passages: int
    characters: int
    sha256: str


@dataclass(frozen=True)
class Typing:
    next_words: int
    next_word_top1: float
    next_word_top3: float
    keystrokes_saved: float
    calls_per_keystroke: float
    graph: str


@dataclass(frozen=True)
class TextMetrics:
    bits_per_character: float
    perplexity: float
    tokens: int
    typing: Typing | None


@dataclass(frozen=True, kw_only=True)
class TextEvaluation:
    format: str = FORMAT
    format_version: int = VERSION
    release: Subject
    characters: int
    """Of the whole file's passages."""
    scored: TextSample
    typed: TextSample
    skipped: int
    """Sampled passages that were left out, as the tokenizer would lose characters of them."""
    metrics: TextMetrics
    not_run: Mapping[str, str]
    baseline: Subject | None = None
    baseline_metrics: TextMetrics | None = None


def summary_lines(evaluation: TextEvaluation) -> Iterator[str]:
    metrics, old = evaluation.metrics, evaluation.baseline_metrics
    yield described(evaluation.release)
    yield f"Scored {_sampled(evaluation.scored, evaluation.characters)}; {counted(metrics.tokens, 'token')}"
    if typing := metrics.typing:
        yield (
            f"Typed {_sampled(evaluation.typed, evaluation.characters)}; {typing.next_words:,} words or phrases, "
            f"{typing.calls_per_keystroke:.2f} calls of the {typing.graph} graph for each tap in a word"
        )
    if evaluation.skipped:
        yield f"Left out {counted(evaluation.skipped, 'passage')} with characters that the tokenizer has no token for"
    yield ""
    heading = ("", "bits/character", "perplexity", "next word top-1", "top-3", "keystrokes saved")
    yield from table([heading, ("model", *_figures(metrics)), *([("baseline", *_figures(old))] if old else [])])
    for name, reason in evaluation.not_run.items():
        yield from ("", f"Not run: {name}, as {reason}")
    if evaluation.baseline and old:
        yield from ("", f"Baseline: {described(evaluation.baseline)}")
        change = metrics.bits_per_character - old.bits_per_character
        yield f"  bits per character: {change:+.4f}; perplexity: {metrics.perplexity / old.perplexity - 1:+.2%}"
        if typing and old.typing:
            yield f"  keystrokes saved: {100 * (typing.keystrokes_saved - old.typing.keystrokes_saved):+.2f} points"
        yield ""
        yield from sample_lines(evaluation.baseline.samples, evaluation.release.samples, ("baseline", "model"))


def _sampled(sample: TextSample, characters: int) -> str:
    part = f" of {characters:,} (one passage in {sample.every:,})" if sample.every > 1 else ""
    return f"{counted(sample.characters, 'character')}{part}"


def _figures(metrics: TextMetrics) -> tuple[str, ...]:
    typing = metrics.typing
    shares = (typing.next_word_top1, typing.next_word_top3, typing.keystrokes_saved) if typing else (None,) * 3
    shown = ("not run" if share is None else f"{share:.1%}" for share in shares)
    return (f"{metrics.bits_per_character:.4f}", f"{metrics.perplexity:,.2f}", *shown)
