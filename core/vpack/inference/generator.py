"""Continue a prompt: greedily or by seeded sampling, as next pieces, or as phrases from a beam search.

docs/reference/generation.md states the beam's rules.
"""

import math
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from vpack.errors import InputError
from vpack.graphs.engine import EMPTY, Advanced, Branch, Engine
from vpack.inference.encoder import TextEncoder
from vpack.lexicon.blocking import contains_blocked
from vpack.lexicon.table import LexiconTable
from vpack.model.tokens import Ids, best_tokens, log_softmax
from vpack.types import Array

# For the beam search of phrases.
WIDTH = 8
MAX_NEW_TOKENS = 8
LENGTH_PENALTY = 0.7
MAX_PHRASES = 5
MAX_PROMPT_CHARACTERS = 500
StopReason = Literal["eos", "max_new_tokens", "context_limit"]


@dataclass(frozen=True, kw_only=True)
class Sampling:
    max_new_tokens: int = 32
    temperature: float = 0.8
    """0 always takes the likeliest token."""
    top_k: int = 50
    """0 keeps every token."""
    top_p: float = 0.9
    seed: int = 42

    def __post_init__(self) -> None:
        for name, allowed, rule in (
            ("max_new_tokens", self.max_new_tokens >= 1, "1 or more"),
            ("temperature", math.isfinite(self.temperature) and self.temperature >= 0, "0 or more"),
            ("top_k", self.top_k >= 0, "0 or more"),
            ("top_p", 0 < self.top_p <= 1, "above 0 and at most 1"),
            ("seed", self.seed >= 0, "0 or more"),
        ):
            if not allowed:
                raise InputError(f"{name} is {getattr(self, name)}; it must be {rule}")

    def pick(self, logits: Array, random: np.random.Generator) -> int:
        if self.temperature == 0:
            return int(logits.argmax())
        tokens = best_tokens(logits, self.top_k or len(logits))
        shares = np.exp(log_softmax((logits[tokens].astype(np.float64) - logits[tokens[0]]) / self.temperature))
        shares = shares[np.cumsum(shares) - shares < self.top_p]
        return tokens[random.choice(len(shares), p=shares / shares.sum())]


@dataclass(frozen=True)
class Generation:
    prompt: str
    text: str
    """The prompt and its continuation."""
    new_token_ids: Ids
    stop_reason: StopReason
    temperature: float
    top_k: int
    top_p: float
    seed: int
    contains_replacement_character: bool
    prefix_preserved: bool
    graph: str
    runtime: str


@dataclass(frozen=True)
class Piece:
    id: int
    piece: str
    probability: float


@dataclass(frozen=True)
class Phrase:
    text: str
    """The continuation, up to its first sentence end."""
    token_ids: Ids
    log_probability_sum: float
    """Of the whole continuation, as `token_ids` is, even where `text` is cut."""


class Generator:
    """Generates on one graph. The `_many` methods batch their prompts."""

    def __init__(self, engine: Engine, encoder: TextEncoder, lexicon: LexiconTable | None = None) -> None:
        """No phrase has a word that the lexicon blocks."""
        self.engine, self.encoder, self._lexicon = engine, encoder, lexicon or LexiconTable()

    def next_pieces(self, prompt: str, count: int = 10) -> list[Piece]:
        """Return the likeliest next tokens, with probabilities normalized over those that may be generated."""
        if count < 1:
            raise InputError(f"the number of pieces is {count}; it must be 1 or more")
        [(logits, _)] = self.engine.advance([Branch(EMPTY, self.encoder.prompt(prompt))])
        values = log_softmax(self.encoder.without_forbidden(logits))
        piece = self.encoder.spelling.shown
        return [Piece(token, piece(token), math.exp(values[token])) for token in best_tokens(values, count)]

    def generate(self, prompt: str, sampling: Sampling | None = None) -> Generation:
        return self.generate_many([prompt], sampling)[0]

    def generate_many(self, prompts: Sequence[str], sampling: Sampling | None = None) -> list[Generation]:
        """Continue each prompt with its own random generator from the seed, as if it were alone."""
        sampling = sampling or Sampling()
        starts = [self.encoder.prompt(prompt) for prompt in prompts]
        randoms = [np.random.default_rng(sampling.seed) for _ in prompts]
        new: list[Ids] = [() for _ in prompts]
        stops: dict[int, StopReason] = {}
        live = {index: Branch(EMPTY, ids) for index, ids in enumerate(starts)}
        while live:
            advanced, live = zip(live, self.engine.advance(list(live.values())), strict=True), {}
            for index, (logits, snapshot) in advanced:
                token = sampling.pick(self.encoder.without_forbidden(logits), randoms[index])
                new[index] += (token,)
                if token in self.encoder.end_ids:
                    stops[index] = "eos"
                elif len(new[index]) == sampling.max_new_tokens:
                    stops[index] = "max_new_tokens"
                elif len(snapshot.ids) == self.encoder.context_length:
                    stops[index] = "context_limit"
                else:
                    live[index] = Branch(snapshot, (token,))
        return [self._finished(prompt, new[index], stops[index], sampling) for index, prompt in enumerate(prompts)]

    def phrases(self, prompt: str) -> list[Phrase]:
        """Return up to five short continuations of an unfinished sentence, best first."""
        return self.phrases_many([prompt])[0]

    def phrases_many(self, prompts: Sequence[str]) -> list[list[Phrase]]:
        searches = [PhraseSearch(self.encoder, prompt, self._lexicon) for prompt in prompts]
        while live := [search for search in searches if search.branches]:
            advanced = iter(self.engine.advance([branch for search in live for branch in search.branches]))
            for search in live:
                search.extend([next(advanced) for _ in search.branches])
        return [search.results() for search in searches]

    def _finished(self, prompt: str, new: Ids, stop: StopReason, sampling: Sampling) -> Generation:
        text = self.encoder.continued(prompt, new)
        return Generation(
            prompt=prompt,
            text=text,
            new_token_ids=new,
            stop_reason=stop,
            temperature=sampling.temperature,
            top_k=sampling.top_k,
            top_p=sampling.top_p,
            seed=sampling.seed,
            contains_replacement_character="\ufffd" in text,
            prefix_preserved=text.startswith(prompt),
            graph=self.engine.runner.graph,
            runtime=self.engine.runner.program.runtime,
        )


@dataclass(frozen=True)
class _Beam:
    ids: Ids
    total: float
    continuation: str
    keeps_prompt: bool


class PhraseSearch:
    """One prompt's beam search. Advance its `branches` and pass the results to `extend`, until there are none."""

    def __init__(self, encoder: TextEncoder, prompt: str, lexicon: LexiconTable) -> None:
        self._encoder, self._prompt, self._blocked = encoder, prompt, lexicon.blocked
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
            if (visible := self._visible(beam)) and not self._is_blocked(beam):
                distinct.setdefault(visible, beam)
        phrases: dict[str, Phrase] = {}
        for beam in list(distinct.values())[:WIDTH]:
            text = beam.continuation
            stop = next((at for at, character in enumerate(text) if character in self._ends + "\n"), len(text))
            if beam.keeps_prompt and "\ufffd" not in text and _has_words(cut := text[: stop + 1]):
                phrases.setdefault(cut, Phrase(cut, beam.ids, beam.total))
        return list(phrases.values())[:MAX_PHRASES]

    def _is_blocked(self, beam: _Beam) -> bool:
        return contains_blocked(self._blocked, self._prompt, beam.continuation, self._encoder.words)

    def _visible(self, beam: _Beam) -> str:
        return beam.continuation.lstrip(" \n\t" + self._encoder.rules.separators).rstrip(self._ends)


def _has_words(text: str) -> bool:
    return any(not (character.isspace() or unicodedata.category(character)[0] == "P") for character in text)
