"""A tokenizer's regular expression, compiled to the steps of Pattern.swift.

Only its structure is read here. What each class matches is asked of the `tokenizers` library's own engine.
"""

import re
from collections.abc import Iterable
from functools import cache

from tokenizers import Regex, normalizers

from vpack.clients.swift.characters import all_characters, scalar_set
from vpack.errors import InputError
from vpack.io.table import Content
from vpack.messages import shortened
from vpack.types import Array

_UNBOUNDED = 2**31 - 1
_MAX_STEPS = 200
_ESCAPE = r"\\(?:[pP]\{[^}]*\}|x\{\w+\}|x[0-7][0-9A-Fa-f]|u[0-9A-Fa-f]{4}|[dDsSwWhHtnvrfae]|[^0-9A-Za-z])"
# A class may hold classes of its own.
_CLASS = r"\[\^?\]?(?:\\.|\[(?:\\.|[^\\\[\]])*\]|[^\\\[\]])*\]"
_CHARACTER = re.compile(rf"{_CLASS}|{_ESCAPE}|[^\\\[()|?*+{{^$]", re.DOTALL)
_LOOK = re.compile(rf"\(\?(<?)([=!])({_CHARACTER.pattern})\)", re.DOTALL)
_GROUP = re.compile(r"\((?:\?(i?):|(?!\?))")
_REPEAT = re.compile(r"([?*+])(\+?)|\{(\d+)(,(\d*))?\}")
_COUNTS = {"?": (0, 1), "*": (0, _UNBOUNDED), "+": (1, _UNBOUNDED)}
# Where case is ignored, one character can match two, as ß does ss. Plain ASCII without these pairs is safe.
_FOLDS_TO_MANY = re.compile(r"s[st]|f[fil]|[^\x00-\x7f]|\\[^-'.]|\[\^", re.IGNORECASE)


def literal_pattern(text: str) -> Content:
    return _pattern([_run(index, 1, 1) for index in range(len(text))], map(scalar_set, text))


def class_pattern(*classes: Array, is_run: bool = False) -> Content:
    """Match one character of any of the classes, or a run of one class."""
    choices = [[_run(index, 1, _UNBOUNDED if is_run else 1)] for index in range(len(classes))]
    return _pattern(_either(choices), classes)


def regex_pattern(regex: str) -> Content:
    """Compile alternatives, optional groups, repeated classes, `^`, and a look at one character on either side."""
    parser = _RegexParser(regex)
    steps = parser.alternatives(ignores_case=False)
    if parser.at < len(regex) or len(steps) > _MAX_STEPS:
        raise parser.unsupported()
    return _pattern(steps, map(_matched_by, parser.classes))


class _RegexParser:
    def __init__(self, regex: str) -> None:
        self.regex, self.at = regex, 0
        self.classes: dict[str, int] = {}

    def alternatives(self, ignores_case: bool) -> list[Content]:
        choices: list[list[Content]] = [[]]
        while self.at < len(self.regex) and self.regex[self.at] != ")":
            if self._take(r"\|"):
                choices.append([])
            else:
                choices[-1] += self._item(ignores_case)
        return _either(choices)

    def unsupported(self) -> InputError:
        return InputError(f"the regular expression {shortened(self.regex)!r}, from {self.regex[self.at :][:8]!r} on")

    def _item(self, ignores_case: bool) -> list[Content]:
        if self._take(r"\^"):
            return [{"line_start": {}}]
        if look := self._take(_LOOK):
            kind = self._class(look[3], ignores_case)
            return [{"look": {"of": kind, "is_behind": bool(look[1]), "is_negated": look[2] == "!"}}]
        if group := self._take(_GROUP):
            steps = self.alternatives(ignores_case or bool(group[1]))
            if not self._take(r"\)") or (group[1] and _FOLDS_TO_MANY.search(self.regex, group.end(), self.at)):
                self.at = group.start()
                raise self.unsupported()
            return _either([steps, []]) if self._take(r"\?") else steps
        if not (character := self._take(_CHARACTER)):
            raise self.unsupported()
        kind = self._class(character[0], ignores_case)
        if not (repeat := self._take(_REPEAT)):
            return [_run(kind, 1, 1)]
        if repeat[1]:
            return [_run(kind, *_COUNTS[repeat[1]], is_possessive=bool(repeat[2]))]
        return [_run(kind, int(repeat[3]), int(repeat[5] or _UNBOUNDED) if repeat[4] else int(repeat[3]))]

    def _class(self, written: str, ignores_case: bool) -> int:
        return self.classes.setdefault(f"(?i:{written})" if ignores_case else written, len(self.classes))

    def _take(self, pattern: str | re.Pattern[str]) -> re.Match[str] | None:
        if found := re.compile(pattern).match(self.regex, self.at):
            self.at = found.end()
        return found


@cache
def _matched_by(written: str) -> Array:
    if len(written) == 1 and written != ".":
        return scalar_set(written)
    left: str = normalizers.Replace(Regex(f"(?:{written}){{1,1000}}"), "").normalize_str(all_characters())
    return scalar_set([left], is_inverted=True)


def _pattern(steps: list[Content], classes: Iterable[Array]) -> Content:
    return {"steps": steps, "classes": list(classes)}


def _run(kind: int, least: int, most: int, is_possessive: bool = False) -> Content:
    return {"run": {"of": kind, "least": least, "most": most, "is_possessive": is_possessive}}


def _either(choices: list[list[Content]]) -> list[Content]:
    first, *others = choices
    if not others:
        return first
    rest = _either(others)
    return [{"either": {"or": len(first) + 2}}, *first, {"skip": {"steps": len(rest) + 1}}, *rest]
