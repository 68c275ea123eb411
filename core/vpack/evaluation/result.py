"""What an evaluation found."""

from collections.abc import Mapping
from dataclasses import dataclass

from vpack.evaluation.comparison import Comparison
from vpack.evaluation.metrics import Metrics
from vpack.evaluation.samples import Sample

FORMAT, VERSION = "vpack_evaluation", 1
SCORES, CHANGES, METRICS, SUMMARY = "scores.jsonl", "changes.jsonl", "metrics.json", "summary.txt"


@dataclass(frozen=True)
class Subject:
    """What gave a set of scores."""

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
    """How many cases fell back, by reason."""
    baseline: Subject | None = None
    comparison: Comparison | None = None
    notes: tuple[str, ...] = ()
    """On the first few answers and groups that are nearly another text, and how each was counted."""
