"""Continue a prompt: greedily or by seeded sampling, as next pieces, or as suggested phrases."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from vpack.contracts.arrays import Array
from vpack.errors import InputError
from vpack.inference.beam import Phrase, PhraseSearch
from vpack.inference.engines import Branch, Engine
from vpack.inference.snapshot import EMPTY
from vpack.inference.texts import TextEncoder
from vpack.inference.tokens import Ids, best_tokens, log_softmax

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
    """With the prompt."""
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


class Generator:
    """Generates on one graph. The calls that take many prompts run them side by side."""

    def __init__(self, engine: Engine, encoder: TextEncoder) -> None:
        self.engine, self.encoder = engine, encoder

    def next_pieces(self, prompt: str, count: int = 10) -> list[Piece]:
        """The likeliest next tokens, with their shares among those that may be generated."""
        if count < 1:
            raise InputError(f"the number of pieces is {count}; it must be 1 or more")
        [(logits, _)] = self.engine.advance([Branch(EMPTY, self.encoder.prompt(prompt))])
        values = log_softmax(self.encoder.without_forbidden(logits))
        piece = self.encoder.tokenizer.piece
        return [Piece(token, piece(token), math.exp(values[token])) for token in best_tokens(values, count)]

    def generate(self, prompt: str, sampling: Sampling | None = None) -> Generation:
        return self.generate_many([prompt], sampling)[0]

    def generate_many(self, prompts: Sequence[str], sampling: Sampling | None = None) -> list[Generation]:
        """Each prompt is sampled from the seed, as if it were alone."""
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
        """Up to five short continuations of an unfinished sentence, best first."""
        return self.phrases_many([prompt])[0]

    def phrases_many(self, prompts: Sequence[str]) -> list[list[Phrase]]:
        searches = [PhraseSearch(self.encoder, prompt) for prompt in prompts]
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
