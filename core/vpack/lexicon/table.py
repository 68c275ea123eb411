"""A release's lexicon, read where it lies in its file. `compile.py` writes it."""

from functools import cached_property
from pathlib import Path

from vpack.io.records import require_format
from vpack.io.table import Table
from vpack.lexicon.readings import Readings
from vpack.lexicon.trie import NO_WORD, GrowingTrie, MappedTrie, WordTrie
from vpack.lexicon.typos import Slips

FORMAT, VERSION = "vpack_lexicon", 1
_SHORTEST_WORD, _SHORTEST_STEM = 2, 4


class LexiconTable:
    """With no table, it lists and blocks nothing."""

    def __init__(self, table: Table | None = None) -> None:
        self._table = table
        header = table.header if table else {"neighbours": {}, "confusions": {}, "unlisted_cost": None}
        self.words: WordTrie = MappedTrie(header["words"], table.array) if table else GrowingTrie()
        self.blocked: WordTrie = MappedTrie(header["blocked"], table.array) if table else GrowingTrie()
        self.slips = Slips(header["neighbours"], header["confusions"])
        self.unlisted_cost: float | None = header["unlisted_cost"]
        """In nats, for a word of which only the stem is listed. None if there are no such words."""

    @classmethod
    def map(cls, path: Path) -> "LexiconTable":
        table = Table.map(path)
        require_format(table.header, FORMAT, VERSION, path)
        return cls(table)

    @cached_property
    def readings(self) -> Readings | None:
        table = self._table
        return Readings(content, table) if table and (content := table.header.get("conversion")) else None

    @property
    def has_words(self) -> bool:
        return self.words.least[0] != NO_WORD


def has_stem(trie: WordTrie, keys: str) -> bool:
    """Say whether the keys start with a listed word, or with a good part of one."""
    node = 0
    for length, key in enumerate(keys, 1):
        if (child := trie.child(node, key)) is None:
            return False
        if length >= (_SHORTEST_STEM if trie.costs[node := child] == NO_WORD else _SHORTEST_WORD):
            return True
    return False
