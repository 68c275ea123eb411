"""Encode text as the token sequences that are scored or continued. Text is cut to fit only on request."""

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import cached_property

from vpack.errors import InputError, UnscorableError
from vpack.inference.vocabulary import Vocabulary
from vpack.model.tokens import Ids, common_length
from vpack.tokenizer.loss import lost_characters, named
from vpack.tokenizer.spelling import Spelling
from vpack.types import Array, TextRules, Tokenizer

MAX_CANDIDATES = 10_000
# No token is this long, so longer text cannot fit, and is refused without being tokenized.
MAX_CHARACTERS_PER_TOKEN = 512
# Of a long text, at least this many characters for each position are tokenized, and at most twice as many.
_KEPT_CHARACTERS_PER_TOKEN = 8


@dataclass(frozen=True)
class TokenizedPool:
    context: Ids
    sequences: tuple[Ids, ...]
    """For each candidate, the start token and the tokens of context + candidate."""
    shared: int
    """The length of the prefix that the context and all sequences share; scoring starts after it."""

    @property
    def tails(self) -> list[Ids]:
        return [sequence[self.shared :] for sequence in self.sequences]


@dataclass(frozen=True)
class TextEncoder:
    tokenizer: Tokenizer
    rules: TextRules
    context_length: int

    @property
    def start(self) -> Ids:
        """Return the tokens before any text: those that the rules set, or else BOS."""
        return self.rules.start_ids or (() if self.tokenizer.special.bos is None else (self.tokenizer.special.bos,))

    @property
    def opening(self) -> Ids:
        """Return the token to put before a text when `start` is empty, as it can be in a release of format 1."""
        if not self.possible_opening:
            raise UnscorableError("this model has no token to start from; give it a longer context", "empty_context")
        return self.possible_opening

    @property
    def possible_opening(self) -> Ids:
        special = self.tokenizer.special
        return tuple(token for token in (special.bos, special.eos, special.pad) if token is not None)[:1]

    @property
    def end_ids(self) -> Ids:
        eos = self.tokenizer.special.eos
        return self.rules.stop_ids if eos is None else (eos, *self.rules.stop_ids)

    @cached_property
    def spelling(self) -> Spelling:
        return Spelling(self.tokenizer)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.tokenizer, self.rules)

    @property
    def cut_step(self) -> int:
        """Long text loses its start this many tokens at a time, as each cut moves all positions and voids the cache."""
        return max(1, self.context_length // 4)

    @property
    def character_step(self) -> int:
        return _KEPT_CHARACTERS_PER_TOKEN * self.context_length

    def dropped(self, over: int) -> int:
        """Count the tokens to drop from the start of a text that is `over` tokens too long."""
        return _whole_steps(over, self.cut_step)

    def last_characters(self, text: str) -> str:
        """Cut a long text before it is tokenized, again in steps, so that the work does not grow with it."""
        return text[_whole_steps(len(text) - 2 * self.character_step, self.character_step) :]

    def pool(
        self, context: str, candidates: Sequence[str], *, keep_end: bool = False, reads_last: bool = False
    ) -> TokenizedPool:
        """`keep_end` cuts a context that does not fit. `reads_last` leaves a position for each last token too."""
        require_candidates(candidates)
        context = self.last_characters(context) if keep_end else context
        context_ids = self.start + (alone := self.encode(context, "the context"))
        if self.rules.context_must_round_trip:
            self.require_held(context, alone, "the context", "context")
            self.require_fit(0 if keep_end else len(context_ids), self.context_length, "the context")
        # The last token is scored but not read, so it needs no position.
        room = self.context_length + (not reads_last)
        sequences: dict[str, Ids] = {}
        for candidate in candidates:
            require_text(candidate)
            require_new(candidate, sequences)
            what = f"the context with the candidate {quoted(candidate)}"
            ids = self.encode(context + candidate, what)
            if lost_characters(self.tokenizer, context + candidate, list(ids)):
                self.require_held(context, alone, "the context", "candidate")
                self.require_held(context + candidate, ids, f"the candidate {quoted(candidate)}", "candidate")
            self.require_fit(0 if keep_end else len(ids), room - len(self.start), what)
            sequences[candidate] = self.start + ids
        shared = common_length(context_ids, *sequences.values())
        pool = TokenizedPool(context_ids, tuple(sequences.values()), shared)
        if not shared:
            self.require_fit(max(map(len, pool.sequences)), room - 1, "the text")
            return TokenizedPool(self.opening + context_ids, tuple(self.opening + ids for ids in pool.sequences), 1)
        for candidate, ids in sequences.items():
            if len(ids) == shared:
                raise UnscorableError(f"the candidate {quoted(candidate)} adds no token to score", "nothing_to_score")
        return self._cut(pool, room) if keep_end else pool

    def _cut(self, pool: TokenizedPool, room: int) -> TokenizedPool:
        longest, start = max(map(len, pool.tails)), len(self.start)
        if pool.shared + longest <= room:
            return pool
        self.require_fit(longest, room - max(start, 1), "a candidate")
        # The same room for all short candidates, so that the cut stays where it is from one pool to the next.
        over = pool.shared + max(longest, self.cut_step) - room
        dropped = min(self.dropped(over), pool.shared - max(start, 1))
        context, *sequences = (ids[:start] + ids[start + dropped :] for ids in (pool.context, *pool.sequences))
        return TokenizedPool(context, tuple(sequences), pool.shared - dropped)

    def prompt(self, text: str) -> Ids:
        self.require_held(text, alone := self.encode(text, "the prompt"), "the prompt", "context")
        ids = self.start + alone or self.opening
        self.require_fit(len(ids), self.context_length, "the prompt")
        return ids

    def windows(self, text: str) -> list[Ids]:
        """Split a text of any length into sequences that each fit the context."""
        ids, size = self.tokenizer.encode(text), self.context_length - len(self.start)
        return [(*self.start, *ids[at : at + size]) for at in range(0, len(ids), size)]

    def continued(self, prompt: str, new: Ids) -> str:
        """Decode the prompt with its new tokens. The prompt stays as it was typed, where the tokenizer normalizes."""
        ids, spoken = self.tokenizer.encode(prompt), new[:-1] if new and new[-1] in self.end_ids else new
        before, text = self.tokenizer.decode(ids), self.tokenizer.decode([*ids, *spoken])
        if not text.startswith(before):
            return text
        # A tokenizer may drop a trailing space, and then the next word brings its own.
        added = text[len(before) :]
        return prompt + (added.removeprefix(" ") if prompt.endswith(" ") and not before.endswith(" ") else added)

    def without_forbidden(self, values: Array) -> Array:
        """Copy `values` [vocab], with forbidden tokens and the padding of the vocabulary set to minus infinity."""
        allowed = values.copy()
        allowed[list(self.rules.forbidden_ids)] = allowed[self.tokenizer.vocab_size :] = -math.inf
        return allowed

    def encode(self, text: str, what: str) -> Ids:
        if len(text) > self.context_length * MAX_CHARACTERS_PER_TOKEN:
            raise UnscorableError(
                f"{what} has {len(text):,} characters, far more than {self.context_length} tokens hold; shorten it",
                "context_length",
            )
        try:
            text.encode()
        except UnicodeEncodeError:
            raise UnscorableError(f"{what} is not valid Unicode; pass it as UTF-8", "invalid_text") from None
        return tuple(self.tokenizer.encode(text))

    def require_held(self, text: str, ids: Ids, what: str, part: str) -> None:
        if lost := lost_characters(self.tokenizer, text, list(ids)):
            raise UnscorableError(
                f"{what} would lose {named(lost)}, for which this model's tokenizer has no token; "
                "leave that out, or use a model whose tokenizer holds it",
                f"{part}_roundtrip_mismatch",
            )

    def require_fit(self, tokens: int, room: int, what: str) -> None:
        if tokens > room:
            raise UnscorableError(
                f"{what} takes {tokens:,} tokens, but only {room:,} fit; shorten it or, if the model allows, build "
                f"with a --context-length above {self.context_length}",
                "context_length",
            )


def _whole_steps(length: int, step: int) -> int:
    return max(0, math.ceil(length / step) * step)


def require_candidates(candidates: Sequence[str]) -> None:
    if isinstance(candidates, str):
        raise InputError("the candidates are one string; give a list of them")
    if not candidates:
        raise UnscorableError("there are no candidates; give one or more", "empty_candidates")
    if len(candidates) > MAX_CANDIDATES:
        message = f"{len(candidates):,} candidates is over the limit of {MAX_CANDIDATES:,}; split the list"
        raise UnscorableError(message, "too_many_candidates")


def require_text(candidate: str) -> None:
    if not candidate:
        raise UnscorableError("a candidate is empty; leave it out", "empty_candidate")


def require_new(candidate: str, earlier: Container[str]) -> None:
    if candidate in earlier:
        raise UnscorableError(f"the candidate {quoted(candidate)} is given twice", "duplicate_candidate")


def quoted(text: str) -> str:
    return repr(text if len(text) <= 30 else text[:30] + "…")
