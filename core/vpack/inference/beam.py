"""The beam search for a keyboard's phrase suggestions. docs/inference.md states its rules."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vpack.errors import InputError
from vpack.inference.engines import Advanced, Branch
from vpack.inference.snapshot import EMPTY
from vpack.inference.texts import TextEncoder
from vpack.inference.tokens import Ids, best_tokens, log_softmax

WIDTH = 8
MAX_NEW_TOKENS = 8
LENGTH_PENALTY = 0.7
MAX_PHRASES = 5
MAX_PROMPT_CHARACTERS = 500


@dataclass(frozen=True)
class Phrase:
    text: str
    """The continuation, up to its first sentence end."""
    token_ids: Ids
    log_probability_sum: float
    """Like the ids, of the whole continuation."""


@dataclass(frozen=True)
class _Beam:
    ids: Ids
    total: float
    continuation: str
    keeps_prompt: bool


class PhraseSearch:
    """One prompt's search. Advance its `branches` and pass the results to `extend`, until there are none."""

    def __init__(self, encoder: TextEncoder, prompt: str) -> None:
        self._encoder, self._prompt = encoder, prompt
        self._ends = encoder.rules.sentence_ends
        if not 1 <= len(prompt) <= MAX_PROMPT_CHARACTERS:
            raise InputError(f"the prompt has {len(prompt)} characters; phrases need 1 to {MAX_PROMPT_CHARACTERS}")
        for character in prompt:
            if character < " " or character in self._ends:
                raise InputError(f"the prompt holds {character!r}; phrases continue one unfinished sentence")
        self.branches = [Branch(EMPTY, encoder.prompt(prompt))]
        self._beams = [_Beam((), 0.0, "", True)]
        self._finished: list[_Beam] = []

    def extend(self, advanced: Sequence[Advanced]) -> None:
        end_ids, growing = list(self._encoder.end_ids), []
        for beam, (logits, snapshot) in zip(self._beams, advanced, strict=True):
            values = self._encoder.without_forbidden(log_softmax(logits))
            if not self._visible(beam):
                values[end_ids] = -np.inf
            for token in best_tokens(values, WIDTH):
                text = self._encoder.continued(self._prompt, ids := (*beam.ids, token))
                continuation = text[len(self._prompt) :]
                longer = _Beam(ids, beam.total + float(values[token]), continuation, text.startswith(self._prompt))
                if token in end_ids or continuation.strip().endswith(tuple(self._ends)):
                    self._finished.append(longer)
                else:
                    growing.append((longer, Branch(snapshot, (token,))))
        growing = sorted(growing, key=lambda pair: -pair[0].total)[:WIDTH]
        self._beams, self.branches = [beam for beam, _ in growing], [branch for _, branch in growing]
        is_full = len(advanced[0].snapshot.ids) == self._encoder.context_length
        if growing and (is_full or len(self._beams[0].ids) == MAX_NEW_TOKENS):
            self._finished += self._beams
            self._beams, self.branches = [], []

    def results(self) -> list[Phrase]:
        distinct: dict[str, _Beam] = {}
        for beam in sorted(self._finished, key=lambda beam: -beam.total / len(beam.ids) ** LENGTH_PENALTY):
            if visible := self._visible(beam):
                distinct.setdefault(visible, beam)
        phrases: dict[str, Phrase] = {}
        for beam in list(distinct.values())[:WIDTH]:
            text = beam.continuation
            stop = next((at for at, character in enumerate(text) if character in self._ends + "\n"), len(text))
            if beam.keeps_prompt and "\ufffd" not in text and _has_words(cut := text[: stop + 1]):
                phrases.setdefault(cut, Phrase(cut, beam.ids, beam.total))
        return list(phrases.values())[:MAX_PHRASES]

    def _visible(self, beam: _Beam) -> str:
        return beam.continuation.lstrip(" \n\t" + self._encoder.rules.separators).rstrip(self._ends)


def _has_words(text: str) -> bool:
    return any(not (character.isspace() or unicodedata.category(character)[0] == "P") for character in text)
