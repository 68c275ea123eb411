"""Convert the readings of cases, and count how often the result is right."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from vpack.cases.metrics import case_metrics
from vpack.cases.outcomes import RUN_LENGTH
from vpack.inference.candidates import Conversion
from vpack.inference.converter import Converter
from vpack.parallel import map_threads
from vpack.types import Case


@dataclass(frozen=True)
class Accuracy:
    top1: float
    top5: float
    cer: float
    """The first text's edit distance to the nearest answer, over that answer's length."""


def convert_cases(new: Callable[[], Converter], cases: Iterable[Case], count: int = 8) -> Iterator[list[Conversion]]:
    """Give the texts for each whole reading. A `count` of 8 has room for five. Iterate inside `single_threaded`."""

    def wholes(case: Case) -> list[Conversion]:
        return [each for each in new().convert(case.reading or "", case.context, count) if not each.rest]

    new()  # opens the release's files before the threads need them
    waiting = iter(cases)
    while run := list(islice(waiting, RUN_LENGTH)):
        yield from map_threads(wholes, run)


def accuracy(found: list[Conversion], case: Case) -> Accuracy:
    metrics = case_metrics([each.text for each in found], case.answers)
    return Accuracy(metrics["top1"], metrics["top5"], metrics["cer"])
