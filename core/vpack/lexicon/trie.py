"""Words by the keys that type them: in a release's table, or in memory. Node 0 is the root."""

from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from os.path import commonprefix
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from vpack.io.table import Array, Content, int32s, strings

UNIT = 8
"""Costs are whole numbers of eighths of a nat, so that Python and Swift compare them alike."""
NO_WORD = 255


def in_units(nats: ArrayLike) -> Array:
    units: Array = np.clip(np.rint(np.multiply(nats, UNIT)), 0, NO_WORD - 1).astype(np.uint8)
    return units


class Form(NamedTuple):
    """One of the words with the same keys, such as `well` and `we'll`."""

    text: str
    cost: int


class WordTrie(ABC):
    costs: Sequence[int]
    """For each node, the cost of the commonest word that ends there, or `NO_WORD`."""
    least: Sequence[int]
    """The same for the words that end there or further on."""

    @abstractmethod
    def child(self, node: int, key: str) -> int | None: ...

    @abstractmethod
    def children(self, node: int) -> Iterable[tuple[str, int]]:
        """List them in the order of their keys."""

    @abstractmethod
    def forms(self, node: int, keys: str) -> list[Form]:
        """List the words that end at a node, which `keys` lead to."""

    def walk(self, keys: str, node: int = 0) -> int | None:
        for key in keys:
            if (child := self.child(node, key)) is None:
                return None
            node = child
        return node

    def lookup(self, keys: str) -> list[Form]:
        return [] if (node := self.walk(keys)) is None else self.forms(node, keys)


class MappedTrie(WordTrie):
    """Nodes are numbered breadth first, so a node's children are side by side."""

    def __init__(self, parts: Content, view: Callable[[Any, Literal["i", "B"]], memoryview]) -> None:
        self._labels = str(view(parts["labels"], "i"), "utf-32-le")
        self._firsts = view(parts["first_children"], "i")
        self.costs, self.least = view(parts["costs"], "B"), view(parts["least"], "B")
        self._form_nodes = view(parts["form_nodes"], "i")
        self._form_costs = view(parts["form_costs"], "B")
        self._form_starts = view(parts["form_texts"]["starts"], "i")
        self._form_bytes = view(parts["form_texts"]["bytes"], "B")

    def child(self, node: int, key: str) -> int | None:
        found = self._labels.find(key, self._firsts[node], self._firsts[node + 1])
        return None if found < 0 else found

    def has_children(self, node: int) -> bool:
        return self._firsts[node] < self._firsts[node + 1]

    def children(self, node: int) -> Iterable[tuple[str, int]]:
        first, end = self._firsts[node], self._firsts[node + 1]
        return zip(self._labels[first:end], range(first, end), strict=True)

    def forms(self, node: int, keys: str) -> list[Form]:
        if self.costs[node] == NO_WORD:
            return []
        starts, stored = self._form_starts, list[Form]()
        for at in range(bisect_left(self._form_nodes, node), bisect_right(self._form_nodes, node)):
            stored.append(Form(str(self._form_bytes[starts[at] : starts[at + 1]], "utf-8"), self._form_costs[at]))
        return stored or [Form(keys, self.costs[node])]


def trie_content(costs: Mapping[str, int], forms: Mapping[str, Sequence[Form]]) -> Content:
    """Lay out a `MappedTrie` of keys and their costs. `forms` has the words that are not spelled as their keys."""
    keys = sorted(costs)
    characters = np.frombuffer("".join(keys).encode("utf-32-le"), "<i4")
    lengths, own_costs = int32s(map(len, keys)), np.fromiter(map(costs.__getitem__, keys), np.uint8)
    starts = np.cumsum(lengths, dtype=np.int64) - lengths
    shared = int32s(len(commonprefix(pair)) for pair in pairwise(["", *keys]))  # noqa: RUF071 - these are no paths

    # A level at a time. A key opens a node at each depth past what it shares with the key before it.
    labels, parents, least = [np.zeros(1, np.int32)], [np.zeros(0, np.int32)], [own_costs.min(initial=NO_WORD)[None]]
    nodes, live, total = np.zeros(len(keys), np.int32), np.arange(len(keys)), 1
    for depth in range(lengths.max(initial=0)):
        live = live[lengths[live] > depth]
        opens = shared[live] <= depth
        labels.append(characters[starts[live[opens]] + depth])
        parents.append(nodes[live[opens]])
        least.append(np.minimum.reduceat(own_costs[live], np.flatnonzero(opens)))
        nodes[live] = total - 1 + np.cumsum(opens)
        total += len(labels[-1])
    ending = np.full(total, NO_WORD, np.uint8)
    ending[nodes] = own_costs
    children = np.ones(total + 1, np.int32)
    children[1:] = np.bincount(np.concatenate(parents), minlength=total)
    spelled = sorted((int(nodes[at]), form) for at, key in enumerate(keys) for form in forms.get(key, ()))
    return {
        "labels": np.concatenate(labels),
        "first_children": np.cumsum(children, out=children),
        "costs": ending,
        "least": np.concatenate(least),
        "form_nodes": int32s(node for node, _ in spelled),
        "form_costs": np.array([form.cost for _, form in spelled], np.uint8),
        "form_texts": strings([form.text.encode() for _, form in spelled]),
    }


class GrowingTrie(WordTrie):
    costs: list[int]
    least: list[int]

    def __init__(self) -> None:
        self.costs, self.least = [NO_WORD], [NO_WORD]
        self._children: list[dict[str, int]] = [{}]
        self._forms: dict[int, dict[str, int]] = {}

    def add(self, keys: str, text: str, cost: int) -> None:
        """Add a word, or lower its cost."""
        path = [0]
        for key in keys:
            path.append(self._children[path[-1]].setdefault(key, len(self._children)))
            if path[-1] == len(self._children):
                self._children.append({})
                self.costs.append(NO_WORD)
                self.least.append(NO_WORD)
        for node in path:
            self.least[node] = min(self.least[node], cost)
        self.costs[path[-1]] = min(self.costs[path[-1]], cost)
        forms = self._forms.setdefault(path[-1], {})
        forms[text] = min(forms.get(text, cost), cost)

    def child(self, node: int, key: str) -> int | None:
        return self._children[node].get(key)

    def children(self, node: int) -> Iterable[tuple[str, int]]:
        return sorted(self._children[node].items())

    def forms(self, node: int, keys: str) -> list[Form]:
        return sorted(map(Form._make, self._forms.get(node, {}).items()))
