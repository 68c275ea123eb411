"""Measure a release on plain text: how well it predicts the text, and how many keystrokes it saves."""

import hashlib
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from vpack.errors import InputError, UnscorableError
from vpack.evaluation.baseline import baseline_engine, open_baseline, output_folder
from vpack.evaluation.keystrokes import SUGGESTIONS, Typist
from vpack.evaluation.result import Subject, subject_of
from vpack.evaluation.saved import finish_folder, saved_evaluation
from vpack.evaluation.text_result import FORMAT, TextEvaluation, TextMetrics, TextSample, Typing, summary_lines
from vpack.graphs.engine import EMPTY, NO_LOGITS, Engine
from vpack.inference.encoder import TextEncoder
from vpack.io.passages import read_passages
from vpack.io.stamps import require_unchanged, stamps_of
from vpack.messages import Progress, Step
from vpack.plugins.language import Language
from vpack.release.folder import Release
from vpack.tokenizer.loss import lost_characters, named

CHARACTERS = 40_000
_GOLDEN = (math.sqrt(5) - 1) / 2
_TYPED_ONE_IN = 10
"""Less is typed than scored: typing takes about one call for each character, and scoring one for each passage."""


@dataclass(frozen=True)
class _SampledText:
    """One in each `every` passages of a file, less those that the tokenizer cannot hold. It is read anew each time."""

    path: Path
    every: int
    encoder: TextEncoder

    def sampled(self) -> Iterator[str]:
        for number, text in enumerate(read_passages(self.path)):
            run, place = divmod(number, self.every)
            # A fixed place would fall in step with a file whose lines alternate. The golden ratio never does.
            if place == int(run * _GOLDEN % 1 * self.every):
                yield text

    def lost(self, text: str) -> str:
        return lost_characters(self.encoder.tokenizer, text)

    def __iter__(self) -> Iterator[str]:
        return (text for text in self.sampled() if not self.lost(text))

    def sample(self) -> TextSample:
        digest, passages, characters = hashlib.sha256(), 0, 0
        for text in self:
            digest.update(f"{text}\n".encode())
            passages, characters = passages + 1, characters + len(text)
        return TextSample(self.every, passages, characters, digest.hexdigest())


def evaluate_text(
    release: Release,
    path: Path,
    characters: int,
    baseline: Path | str | None,
    output: Path | str | None,
    force: bool,
    graph: str | None,
    language: Callable[[], Language],
    progress: Progress,
) -> TextEvaluation:
    if characters < 1:
        raise InputError(f"--characters is {characters}; it must be 1 or more")
    engine = release.scorer(graph).engine
    progress(Step("Reading the text"))
    before = stamps_of([path])
    total = sum(map(len, read_passages(path)))
    if not total:
        raise InputError(f"{path}: holds no text; give plain text, with a sentence or a paragraph on each line")
    passages = [
        _SampledText(path, math.ceil(total * part / characters), release.encoder) for part in (1, _TYPED_ONE_IN)
    ]
    scored, typed = (each.sample() for each in passages)
    lost = list(filter(None, map(passages[0].lost, passages[0].sampled())))
    if not scored.passages:
        raise InputError(
            f"{path}: every passage would lose characters, such as {named(lost[0])}, for which this model's "
            "tokenizer has no token; give text in the model's language"
        )

    def measure(each: Release, on: Engine, stage: str) -> tuple[Subject, TextMetrics]:
        scoring = _with_progress(passages[0], scored, f"Scoring the text{stage}", progress)
        nats, tokens = _total_loss(on, each.encoder, scoring, path)
        typing = _typing(each, on.runner.graph, _with_progress(passages[1], typed, f"Typing the text{stage}", progress))
        bits = nats / math.log(2) / scored.characters
        return subject_of(each, on.runner.graph), TextMetrics(bits, math.exp(nats / tokens), tokens, typing)

    with ExitStack() as stack:
        staging = output_folder(stack, output, force, release, [path, baseline], FORMAT)
        other: Release | TextEvaluation | None = None
        if baseline is not None:
            found = open_baseline(stack, baseline, release, engine.runner.graph, language, FORMAT, progress)
            other = found if isinstance(found, Release) else saved_evaluation(found, TextEvaluation)
            if isinstance(other, TextEvaluation) and (other.scored, other.typed) != (scored, typed):
                raise InputError(
                    f"{baseline}: holds figures for another text, or another --characters; evaluate the baseline again"
                )
        subject, metrics = measure(release, engine, "")
        evaluation = TextEvaluation(
            release=subject,
            characters=total,
            scored=scored,
            typed=typed,
            skipped=len(lost),
            metrics=metrics,
            not_run=_not_run(release, metrics),
        )
        if isinstance(other, TextEvaluation):
            evaluation = replace(evaluation, baseline=other.release, baseline_metrics=other.metrics)
        elif other:
            subject, metrics = measure(other, baseline_engine(other, engine.runner.graph), " on the baseline")
            evaluation = replace(evaluation, baseline=subject, baseline_metrics=metrics)
        require_unchanged(before)
        if staging:
            finish_folder(staging, evaluation, summary_lines(evaluation), "scored", "typed")
        return evaluation


def _with_progress(passages: _SampledText, sample: TextSample, stage: str, progress: Progress) -> Iterator[str]:
    progress(Step(stage, done := 0, sample.characters))
    for text in passages:
        yield text
        progress(Step(stage, done := done + len(text), sample.characters))


def _total_loss(engine: Engine, encoder: TextEncoder, passages: Iterator[str], path: Path) -> tuple[float, int]:
    """Add up the passages' negative log-probabilities, and count their tokens. Each is the start of a text."""
    start, nats, tokens = encoder.opening, 0.0, 0
    room = encoder.context_length + 1 - len(start)
    for text in passages:
        ids, at = tuple(encoder.tokenizer.encode(text)), 0
        while at < len(ids):  # a passage that does not fit goes on after half a window of what came before
            before = ids[at - room // 2 : at] if at else ()
            [values] = engine.score(EMPTY, start + before, [ids[at : at + room - len(before)]]).tails
            nats, at = nats - float(values.sum(dtype=np.float64)), at + len(values)
        tokens += len(ids)
    if not tokens:
        raise InputError(f"{path}: this model's tokenizer makes no token of it; give ordinary text")
    if not math.isfinite(nats):
        raise UnscorableError("the text's score is not finite; run `vpack verify`", "not_finite")
    return nats, tokens


def _typing(release: Release, graph: str, passages: Iterator[str]) -> Typing | None:
    if not release.can_generate:
        return None
    completer = release.completer(graph if release.runner(graph).gives_logits else None)
    words = release.encoder.vocabulary.words
    typist = Typist(words, lambda text: [each.text for each in completer.complete(text, SUGGESTIONS)])
    for text in passages:
        typist.type(text)
    if not typist.asked:
        return None
    return Typing(
        next_words=typist.next_words,
        next_word_top1=typist.first_right / typist.next_words,
        next_word_top3=typist.any_right / typist.next_words,
        keystrokes_saved=1 - typist.taps / typist.characters,
        calls_per_keystroke=completer.stats.calls / typist.asked,
        graph=completer.engine.runner.graph,
    )


def _not_run(release: Release, metrics: TextMetrics) -> dict[str, str]:
    if metrics.typing:
        return {}
    no_words = "the passages sampled for it were left out, or hold no word"
    return {"typing": no_words if release.can_generate else NO_LOGITS}
