"""Whole words that finish, follow or correct what was typed. docs/reference/completion.md states the rules."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeVar, overload

from vpack.errors import InputError
from vpack.graphs.engine import Engine
from vpack.inference.cursor import back_up
from vpack.inference.encoder import TextEncoder
from vpack.inference.keystroke import Completion, Keystroke
from vpack.inference.token_tree import TokenTree
from vpack.lexicon.known import KnownWords
from vpack.lexicon.table import LexiconTable
from vpack.lexicon.user_words import UserWords

MAX_COUNT = 100
Item = TypeVar("Item")


class Suggestions(Sequence[Item]):
    """An answer that can be used as the sequence of its suggestions."""

    @property
    @abstractmethod
    def _items(self) -> tuple[Item, ...]: ...

    def __len__(self) -> int:
        return len(self._items)

    @overload
    def __getitem__(self, index: int) -> Item: ...

    @overload
    def __getitem__(self, index: slice) -> Sequence[Item]: ...

    def __getitem__(self, index: int | slice) -> Item | Sequence[Item]:
        return self._items[index]


@dataclass(frozen=True)
class Completions(Suggestions[Completion]):
    """A sequence of suggestions, best first, and what they cost."""

    completions: tuple[Completion, ...]
    typed: str
    """The end of the text that a suggestion replaces."""
    graph: str
    runtime: str
    calls: int
    correction: str | None = None
    """What a space should commit in place of `typed`. None leaves it alone."""

    @property
    def _items(self) -> tuple[Completion, ...]:
        return self.completions


@dataclass(frozen=True)
class CompleterStats:
    """Totals since the completer or the converter was made."""

    texts: int
    calls: int
    tokens_computed: int
    multiply_adds: int | None

    @classmethod
    def of(cls, engine: Engine, texts: int) -> Self:
        return cls(texts, engine.usage.calls, engine.tokens_computed, engine.usage.multiply_adds)


class Completer:
    """Completes words on one graph. Use one completer for each thread: it remembers what the model predicted."""

    def __init__(
        self,
        engine: Engine,
        encoder: TextEncoder,
        lexicon: LexiconTable | None = None,
        user_words: UserWords | None = None,
        allow_offensive: bool = False,
    ) -> None:
        self.engine, self.encoder, self.user_words = engine, encoder, user_words or UserWords()
        self._known = KnownWords(encoder.vocabulary.words, lexicon or LexiconTable(), self.user_words, allow_offensive)
        self._tree, self._texts = TokenTree(engine), 0

    @property
    def stats(self) -> CompleterStats:
        return CompleterStats.of(self.engine, self._texts)

    def forget(self) -> None:
        """Drop the cache. The suggestions do not depend on it."""
        self._tree = TokenTree(self.engine)

    def complete(self, text: str, count: int = 3) -> Completions:
        """Suggest up to `count` words that finish or correct the text's last word, or that follow it."""
        if not 1 <= count <= MAX_COUNT:
            raise InputError(f"the number of suggestions is {count}; it must be 1 to {MAX_COUNT}")
        before, found, correction = self.engine.usage.calls, list[Completion](), None
        if cursor := back_up(text, self.encoder):
            self._tree.move_to(cursor.ids)
            found, correction = Keystroke(text, cursor, self._tree, self._known, count).answer()
        self._texts += 1
        runner, calls = self.engine.runner, self.engine.usage.calls - before
        typed = cursor.typed.text if cursor else ""
        return Completions(tuple(found), typed, runner.graph, runner.program.runtime, calls, correction)
