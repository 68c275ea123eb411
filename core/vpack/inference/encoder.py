"""Encode text as the token sequences that are scored or continued."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from vpack.errors import UnscorableError
from vpack.inference.vocabulary import Vocabulary
from vpack.lexicon.words import Words
from vpack.model.tokens import Ids, common_length
from vpack.tokenizer.loss import lost_characters, named
from vpack.tokenizer.spelling import LINE_BREAK_BYTE, Spelling
from vpack.types import Array, TextRules, Tokenizer

LINE_BREAKS = "\n\v\f\r\x85\u2028\u2029"
# No token is this long, so longer text cannot fit, and is refused without being tokenized.
MAX_CHARACTERS_PER_TOKEN = 512
# Of a long text, at least this many characters for each position are tokenized, and at most twice as many.
_KEPT_CHARACTERS_PER_TOKEN = 8


@dataclass(frozen=True)
class TokenizedPool:
    context: Ids
    sequences: Mapping[str, Ids]
    """For each distinct candidate that can be scored, the start token and the tokens of context + candidate."""
    shared: int
    """The length of the prefix that the context and all sequences share; scoring starts after it."""
    problems: Mapping[str, UnscorableError] = field(default_factory=dict)
    """Why each other candidate cannot be scored."""

    @property
    def tails(self) -> list[Ids]:
        return [sequence[self.shared :] for sequence in self.sequences.values()]


@dataclass(frozen=True)
class TextEncoder:
    tokenizer: Tokenizer
    rules: TextRules
    context_length: int
    language: str = ""
    """Its code, which letter case follows."""

    @property
    def start(self) -> Ids:
        """Return the tokens before any text: those that the rules set, or else BOS."""
        return self.rules.start_ids or (() if self.tokenizer.special.bos is None else (self.tokenizer.special.bos,))

    @property
    def opening(self) -> Ids:
        """Return the tokens that predict a text's first: `start`, unless that is empty, as it can be in format 1."""
        if not (ids := self.start or self.possible_opening):
            raise UnscorableError("this model has no token to start from; give it a longer context", "empty_context")
        return ids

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
    def words(self) -> Words:
        return Words(self.rules.words, self.language)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.tokenizer, self.rules, self.words)

    @cached_property
    def knows_line_breaks(self) -> bool:
        if self.rules.knows_line_breaks is not None:
            return self.rules.knows_line_breaks
        # A tokenizer that was trained on single lines drops a line break, or falls back to its byte.
        learned = (token for token in self.tokenizer.encode("a\nb") if self.tokenizer.piece(token) != LINE_BREAK_BYTE)
        return any(b"\n" in self.spelling.of(token) for token in learned)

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

    def readable_end(self, text: str) -> str:
        """Keep what follows the last thing that the model cannot read: a lost character, or a strange line break."""
        text = re.split("[\ud800-\udfff]", self.last_characters(text))[-1]
        if not self.knows_line_breaks:
            text = text[max(map(text.rfind, LINE_BREAKS)) + 1 :]
        if not lost_characters(self.tokenizer, text):
            return text
        # By bisection, as a tokenizer cannot say where in a text it lost something.
        lossy, whole = 0, len(text)
        while whole - lossy > 1:
            middle = (lossy + whole) // 2
            lossy, whole = (middle, whole) if lost_characters(self.tokenizer, text[middle:]) else (lossy, middle)
        return text[whole:]

    def pool(self, context: str, candidates: Sequence[str]) -> TokenizedPool:
        """Encode a fixture's pool exactly as it is given, or refuse it."""
        pool = self.scorable_pool(context, candidates, keep_end=False)
        for problem in pool.problems.values():
            raise problem
        return pool

    def scorable_pool(
        self, context: str, candidates: Sequence[str], *, keep_end: bool, reads_last: bool = False
    ) -> TokenizedPool:
        """`keep_end` cuts the context to what can be read. `reads_last` leaves a position for each last token too."""
        context = self.readable_end(context) if keep_end else context
        alone, start = self.encode(context, "the context"), self.start
        if not keep_end:
            self.require_lossless(context, alone, "the context", "context")
            self.require_fit(len(start + alone), self.context_length, "the context")
        room = self.context_length + (not reads_last)  # the last token is scored but not read
        tail_room = room - max(len(start), 1)
        found: dict[str, Ids] = {}
        problems: dict[str, UnscorableError] = {}
        for candidate in dict.fromkeys(candidates):
            try:
                ids, what = self.encode_candidate(context, alone, candidate), f"the candidate {quoted(candidate)}"
                self.require_fit(len(ids) - len(alone), tail_room, what)
                self.require_fit(0 if keep_end else len(ids), room - len(start), f"the context with {what}")
                found[candidate] = ids
            except UnscorableError as error:
                problems[candidate] = error
        shared, lengths = common_length(alone, *found.values()), list(map(len, found.values()))
        if keep_end and len(alone) - shared > self.cut_step and len(start) + max(lengths) > room:
            # A candidate has changed the tokens of a long run, such as laughter, and so lengthened every tail.
            return self.scorable_pool(
                context[len(context) // 2 + 1 :], candidates, keep_end=True, reads_last=reads_last
            )
        # A long candidate may not take the last of the context from one that has room for it.
        spared = room - max(len(start) + min(shared, self.cut_step), 1)
        tail_room = spared if min(lengths, default=0) - shared <= spared else tail_room
        for candidate in [text for text, ids in found.items() if len(ids) - shared > tail_room]:
            what = f"the candidate {quoted(candidate)}"
            problems[candidate] = self._too_long(len(found.pop(candidate)) - shared, tail_room, what)
        if found and not (start or shared):
            start = self.opening
        longest = max(map(len, found.values()), default=shared) - shared
        dropped = 0
        if shared > (left := room - len(start) - longest):
            # The same room for all short candidates, so that the cut stays where it is from one pool to the next.
            over = len(start) + shared + max(longest, self.cut_step) - room
            dropped = min(self.dropped(over), shared - min(left, self.cut_step))
        sequences = {text: start + ids[dropped:] for text, ids in found.items()}
        return TokenizedPool(start + alone[dropped:], sequences, len(start) + shared - dropped, problems)

    def encode_candidate(self, context: str, context_ids: Ids, candidate: str) -> Ids:
        """Encode a candidate together with a context that loses nothing."""
        if not candidate:
            raise UnscorableError("the candidate is empty; leave it out", "empty_candidate")
        what = f"the candidate {quoted(candidate)}"
        self.require_lossless(context + candidate, ids := self.encode(context + candidate, what), what, "candidate")
        if ids == context_ids[: len(ids)]:
            raise UnscorableError(f"{what} adds no token to score", "nothing_to_score")
        return ids

    def prompt(self, text: str) -> Ids:
        self.require_lossless(text, alone := self.encode(text, "the prompt"), "the prompt", "context")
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

    def require_lossless(self, text: str, ids: Ids, what: str, part: str) -> None:
        if lost := lost_characters(self.tokenizer, text, list(ids)):
            raise UnscorableError(
                f"{what} would lose {named(lost)}, for which this model's tokenizer has no token; "
                "leave that out, or use a model whose tokenizer holds it",
                f"{part}_roundtrip_mismatch",
            )

    def require_fit(self, tokens: int, room: int, what: str) -> None:
        if tokens > room:
            raise self._too_long(tokens, room, what)

    def _too_long(self, tokens: int, room: int, what: str) -> UnscorableError:
        return UnscorableError(
            f"{what} takes {tokens:,} tokens, but only {room:,} fit; shorten it or, if the model allows, build "
            f"with a --context-length above {self.context_length}",
            "context_length",
        )


def _whole_steps(length: int, step: int) -> int:
    return max(0, math.ceil(length / step) * step)


def quoted(text: str) -> str:
    return repr(text if len(text) <= 30 else text[:30] + "…")
