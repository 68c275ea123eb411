"""Scoring by reading: the prompts that a `ReadingPrompt` describes, and a candidate's three scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

from vpack.errors import InputError, UnscorableError
from vpack.inference.encoder import TextEncoder, quoted, require_new, require_text
from vpack.model.tokens import Ids


@dataclass(frozen=True)
class ReadingScore:
    text: str
    gen_score: float | None
    """The log-probability of `output_ids` after `prompt_ids`."""
    lm_score: float | None
    """The plain score after the context, with no reading."""
    final_score: float | None
    """`gen_score` + `lm_weight` × `lm_score`. None if a score that it needs is."""
    prompt_ids: Ids
    output_ids: Ids
    problem: str | None = None
    """Why a score is missing."""


@dataclass(frozen=True)
class ReadingScores:
    """A pool's scores in the order given, and what they cost, as in `Scores`."""

    candidates: tuple[ReadingScore, ...]
    lm_weight: float
    graph: str
    runtime: str
    calls: int
    multiply_adds: int | None
    tokens_computed: int
    tokens_reused: int

    def ranked(self) -> list[ReadingScore]:
        """Sort the candidates by `final_score`, then those with one score, then the rest. Ties keep the order given."""

        def place(candidate: ReadingScore) -> tuple[int, float]:
            if candidate.final_score is not None:
                return 0, -candidate.final_score
            if candidate.gen_score is not None:
                return 1, -candidate.gen_score
            return (2, 0) if candidate.lm_score is None else (1, -self.lm_weight * candidate.lm_score)

        return sorted(self.candidates, key=place)


class Conversion(NamedTuple):
    prompt: Ids
    output: Ids
    """A candidate's tokens, and the end."""


class Prompter:
    """Makes the prompts for one context and reading."""

    def __init__(self, encoder: TextEncoder, context: str, reading: str) -> None:
        if (rules := encoder.rules.reading_prompt) is None:
            raise InputError("this release's model has no prompt for readings; score without --reading")
        self.encoder, self.rules = encoder, rules
        self.reading = encoder.encode(typed := _mapped(reading, rules.reading_map), "the reading")
        if not self.reading:
            raise UnscorableError("the reading is empty; give what was typed, or leave it out", "empty_reading")
        encoder.require_held(typed, self.reading, "the reading", "reading")
        self.context = encoder.encode(_mapped(self._end_of(context), rules.context_map), "the context")
        encoder.require_fit(len(self.prompt(0)), encoder.context_length, "the reading's prompt")

    def prompt(self, room: int) -> Ids:
        """Make the prompt, with as many of the context's last tokens as fit in `room` tokens."""
        spare = room - (len(self.rules.template) - 2 + len(self.reading))
        parts = {"context": self.context[-spare:] if spare > 0 else (), "reading": self.reading}
        template = self.rules.template if parts["context"] else self.rules.without_context or self.rules.template
        return tuple(token for part in template for token in (parts[part] if isinstance(part, str) else (part,)))

    def conversions(self, candidates: Sequence[str]) -> tuple[dict[str, Conversion], dict[str, UnscorableError]]:
        """Return the tokens of each candidate that can follow the prompt, and why each other one cannot."""
        found: dict[str, Conversion] = {}
        refused: dict[str, UnscorableError] = {}
        for text in candidates:
            require_new(text, found)
            require_new(text, refused)
            try:
                found[text] = self._conversion(text)
            except UnscorableError as error:
                refused[text] = error
        return found, refused

    def _conversion(self, text: str) -> Conversion:
        require_text(text)
        encoder, what = self.encoder, f"the candidate {quoted(text)}"
        encoder.require_held(text, ids := encoder.encode(text, what), what, "candidate")
        if not ids:
            raise UnscorableError(f"{what} adds no token to score", "nothing_to_score")
        output, room = (*ids, *self.rules.end_ids), encoder.context_length + 1  # the last token is never read
        prompt = self.prompt(room - len(output))
        encoder.require_fit(len(prompt) + len(output), room, f"the reading with {what}")
        return Conversion(prompt, output)

    def _end_of(self, context: str) -> str:
        if (most := self.rules.context_characters) is not None:
            context = context[max(0, len(context) - most) :]
        if marks := self.rules.context_after:
            context = context[max(map(context.rfind, marks)) + 1 :].lstrip()
        return context


def _mapped(text: str, pairs: tuple[str, str]) -> str:
    return text.translate({ord(old): new for old, new in zip_longest(*pairs)})
