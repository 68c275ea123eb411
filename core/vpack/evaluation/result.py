"""The result of an evaluation, with samples of what each release generates from its own prompts."""

from collections.abc import Mapping
from dataclasses import dataclass

from vpack.cases.metrics import Comparison, Metrics
from vpack.inference.generator import Piece, Sampling
from vpack.io.folders import PROBES
from vpack.release.folder import Release
from vpack.release.probes import read_probes

_PROMPTS, _PIECES, _GREEDY = 4, 5, Sampling(temperature=0, max_new_tokens=12)
FORMAT, VERSION = "vpack_evaluation", 3
CORRECTION_FORMAT, CORRECTION_VERSION = "vpack_correction_evaluation", 1
CONVERSION_FORMAT, CONVERSION_VERSION = "vpack_conversion_evaluation", 1
SCORES, CHANGES, METRICS, SUMMARY = "scores.jsonl", "changes.jsonl", "metrics.json", "summary.txt"


@dataclass(frozen=True)
class Sample:
    prompt: str
    greedy: str
    """The prompt and its greedy continuation."""
    next_pieces: tuple[Piece, ...]


@dataclass(frozen=True)
class Subject:
    model_version: str
    model_sha256: str
    recipe: str
    graph: str
    package_sha256: str
    runtime: str
    samples: tuple[Sample, ...]


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    format: str = FORMAT
    format_version: int = VERSION
    release: Subject
    cases: int
    metrics: Mapping[str, Metrics]
    """By group: `all`, `with_context`, `without_context`, `scored`, and the cases' own."""
    fallbacks: Mapping[str, int]
    """The number of cases that could not be scored, by reason."""
    baseline: Subject | None = None
    comparison: Comparison | None = None
    notes: tuple[str, ...] = ()
    """The first few near misses in the spelling of answers and groups, and how each was counted."""
    by_reading: int = 0
    """How many cases were ranked by their reading. It takes a model with a reading prompt."""


def subject_of(release: Release, graph: str) -> Subject:
    return Subject(
        model_version=release.manifest.model_version,
        model_sha256=release.manifest.model_sha256,
        recipe=release.manifest.recipe,
        graph=graph,
        package_sha256=release.package_sha256(graph),
        runtime=release.runtime,
        samples=take_samples(release),
    )


def take_samples(release: Release) -> tuple[Sample, ...]:
    if not release.can_generate:
        return ()
    generator, prompts = release.generator(), read_probes(release.checked(PROBES).parent).texts.prompts[:_PROMPTS]
    return tuple(
        Sample(greedy.prompt, greedy.text, tuple(generator.next_pieces(greedy.prompt, _PIECES)))
        for greedy in generator.generate_many(prompts, _GREEDY)
    )
