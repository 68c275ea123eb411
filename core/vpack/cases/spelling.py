"""Match answers to candidates despite invisible differences, and write notes on the near misses."""

import re
import unicodedata
from collections.abc import Callable, Sequence

from vpack.messages import counted, shortened
from vpack.model.tokens import common_length
from vpack.types import Case

# Invisible marks and fillers outside Unicode's control and format categories: mostly variation selectors.
_BLANK = re.compile("[\u034f\u115f\u1160\u180b-\u180f\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")
_LOOK_ALIKES = str.maketrans("‘’“”‐–—−〜", "''\"\"----~")
_SHOWN_CODES = 4
_SHOWN = 5  # of each kind


def as_seen(text: str) -> str:
    """Normalize to NFC, drop invisible characters, collapse whitespace, and strip it from the end only."""
    if not text.isprintable():
        text = "".join(each for each in text if each.isspace() or unicodedata.category(each) not in ("Cc", "Cf"))
    return re.sub(r"\s+", " ", unicodedata.normalize("NFC", _BLANK.sub("", text))).rstrip()


def trimmed(text: str) -> str:
    return as_seen(text).lstrip()


def folded(text: str) -> str:
    """Also fold letter case, width, quotes and dashes. These are visible, so such a match is only a near miss."""
    return unicodedata.normalize("NFKC", trimmed(text)).casefold().translate(_LOOK_ALIKES)


def correct_candidates(
    answers: Sequence[str], pool: Sequence[str], forms: Sequence[Callable[[str], str]] = (str, as_seen, trimmed)
) -> dict[str, str]:
    """Map each correct candidate to its answer. Each normalization in `forms` is tried until the answer is found."""
    found: dict[str, str] = {}
    for form in forms:
        sought = {form(answer): answer for answer in answers}
        hits = {candidate: key for candidate in pool if (key := form(candidate)) in sought}
        found = {candidate: sought[key] for candidate, key in hits.items()} | found
        keys = set(hits.values())
        if not (answers := [answer for answer in answers if form(answer) not in keys]):
            break
    return found


def difference(answer: str, candidate: str) -> str:
    """Describe where two texts differ, such as "U+0020 where the candidate has nothing"."""
    ours, theirs = [*map(ord, answer)], [*map(ord, candidate)]
    start = common_length(ours, theirs)
    end = common_length(ours[start:][::-1], theirs[start:][::-1])
    return (
        f"{_codes(ours[start : len(ours) - end])} where the candidate has {_codes(theirs[start : len(theirs) - end])}"
    )


def _codes(points: Sequence[int]) -> str:
    shown = " ".join(f"U+{point:04X}" for point in points[:_SHOWN_CODES])
    return shown + " …" * (len(points) > _SHOWN_CODES) or "nothing"


def place(case: Case) -> str:
    return f"line {case.line}" if case.line else f"case {shortened(case.id)!r}"


class Notes:
    def __init__(self) -> None:
        self._notes: dict[str, list[str]] = {"miss": [], "group": [], "hit": []}
        self._unshown = 0
        self._groups: set[str] = set()
        self._first_spellings: dict[str, str] = {}

    def add(self, case: Case) -> None:
        hits = correct_candidates(case.answers, case.candidates)
        near = hits or correct_candidates(case.answers, case.candidates, [folded])
        if pair := next(((answer, text) for text, answer in near.items() if text not in case.answers), None):
            answer, text = map(shortened, pair)
            outcome = "it counts as that candidate" if hits else "it counts as a miss, so correct it if they are one"
            note = f"the answer {answer!r} is not quite {text!r}: it has {difference(*pair)}; {outcome}"
            self._keep("hit" if hits else "miss", case, note)
        for name in map(trimmed, case.groups):
            if name not in self._groups and name != (first := self._first_spellings.setdefault(folded(name), name)):
                note = f"the group {shortened(name)!r} is counted apart from {shortened(first)!r}"
                self._keep("group", case, f"{note}; spell them alike if they are one")
            self._groups.add(name)

    def lines(self) -> tuple[str, ...]:
        more = [f"{counted(self._unshown, 'more case')} like these"] if self._unshown else []
        return (*(note for notes in self._notes.values() for note in notes), *more)

    def _keep(self, kind: str, case: Case, note: str) -> None:
        if len(self._notes[kind]) < _SHOWN:
            self._notes[kind].append(f"{place(case)}: {note}")
        else:
            self._unshown += 1
