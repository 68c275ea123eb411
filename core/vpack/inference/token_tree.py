"""What the model predicts after a text and after the branches from it, kept from one keystroke to the next."""

from collections import OrderedDict
from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np

from vpack.errors import UnscorableError
from vpack.graphs.engine import EMPTY, Advanced, Branch, Engine, Snapshot
from vpack.model.tokens import Ids, common_length, log_softmax
from vpack.types import Array

KEPT_BYTES = 32_000_000


class TokenTree:
    """A trunk of tokens, and paths that continue it. Each node is known by all its ids, so it outlasts its trunk."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._trunk = engine, EMPTY
        # The log-probabilities after some ids, with the keys and values of the last one alone. The oldest go first.
        self._nodes: OrderedDict[Ids, Advanced] = OrderedDict()
        self._paths: dict[Ids, Snapshot] = {}
        self.first: Array = np.zeros(0)
        """The log-probabilities after the trunk."""

    def move_to(self, ids: Ids) -> None:
        """Make these tokens the trunk. The model runs only on those that are not cached."""
        trunk = self._trunk.rewound(common_length(self._trunk.ids, ids))
        while len(trunk.ids) < len(ids) and (node := self._nodes.get(ids[: len(trunk.ids) + 1])):
            trunk = trunk.joined(node.snapshot)
        if trunk.ids != ids or ids not in self._nodes:
            trunk = trunk.rewound(len(ids) - 1)  # a KV cache has the last token's keys, but not what it predicts
            [read] = self._engine.advance([Branch(trunk, ids[len(trunk.ids) :])])
            self._keep(ids, read)
            trunk = read.snapshot
        self._trunk, self._paths = trunk, {(): EMPTY}
        self.first = self.log_probabilities((), ())

    def log_probabilities(self, path: Ids, soon: Iterable[Ids]) -> Array:
        """Give the next token's log-probabilities after the trunk and a path. `path[:-1]` must have been asked for.

        `soon` lists such paths that may be next, likeliest first. If a call is needed, they fill its other rows.
        """
        if (ids := self._trunk.ids + path) not in self._nodes:
            unread = (other for other in soon if self._trunk.ids + other not in self._nodes)
            paths = [*islice(unread, self._engine.rows - 1), path]
            branches = [Branch(self._paths[each[:-1]], each[-1:]) for each in paths]
            for each, read in zip(paths, self._engine.grow(self._trunk, branches), strict=True):
                self._keep(self._trunk.ids + each, read)
        self._nodes.move_to_end(ids)
        node = self._nodes[ids]
        if path:
            self._paths[path] = self._paths[path[:-1]].joined(node.snapshot)
        return node.logits

    def all_log_probabilities(self, paths: Sequence[Ids]) -> dict[Ids, Array]:
        """Give the same for any paths. Those that are not cached share a call, if the graph allows."""
        found = {path: node.logits for path in paths if (node := self._nodes.get(self._trunk.ids + path))}
        if unread := [path for path in paths if path not in found]:
            branches = [Branch(EMPTY, path) for path in unread]
            for path, read in zip(unread, self._engine.grow(self._trunk, branches), strict=True):
                self._keep(self._trunk.ids + path, read)
                found[path] = self._nodes[self._trunk.ids + path].logits
        return found

    def _keep(self, ids: Ids, read: Advanced) -> None:
        if not np.isfinite(read.logits).all():
            raise UnscorableError("the model's logits are not finite; run `vpack verify`", "not_finite")
        last = read.snapshot.after(len(read.snapshot.ids) - 1)
        self._nodes[ids] = Advanced(log_softmax(read.logits), last)
        self._nodes.move_to_end(ids)
        size = read.logits.nbytes + (0 if last.cache is None else last.cache.nbytes)
        while len(self._nodes) > max(self._engine.rows, KEPT_BYTES // size):
            self._nodes.popitem(last=False)
