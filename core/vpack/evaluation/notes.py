"""Notes on the cases whose answer or group is nearly another text, so that none is counted wrongly in silence."""

from vpack.contracts.cases import Case
from vpack.errors import counted, shortened
from vpack.evaluation.spelling import difference, folded, meant, trimmed

_SHOWN = 5  # of each kind


def place(case: Case) -> str:
    return f"line {case.line}" if case.line else f"case {shortened(case.id)!r}"


class Notes:
    def __init__(self) -> None:
        self._notes: dict[str, list[str]] = {"miss": [], "group": [], "hit": []}
        self._unshown = 0
        self._groups: set[str] = set()
        self._first_spellings: dict[str, str] = {}

    def add(self, case: Case) -> None:
        hits = meant(case.answers, case.candidates)
        near = hits or meant(case.answers, case.candidates, [folded])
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
