"""Random valid calls of each function, from docs/reference/graphs.md alone. They share no code with the gates."""

import numpy as np

import vpack
from vpack.model.decoder import logits_and_caches


class RandomCalls:
    def __init__(self, bundle: vpack.Bundle, seed: int) -> None:
        self.config, self.random = bundle.config, np.random.default_rng(seed)
        self.decoder = vpack.Decoder(bundle.config, bundle.weights)

    def call(self, graph: str, role: str) -> dict[str, object]:
        length = self.config.context_length
        if graph == "stateless":
            return {"input_ids": self._ids(1, self._size(length))}
        cached = self._size(length) - 1
        before = self._ids(cached).tolist()
        if graph == "kv":
            keys, values = self._caches([before], 0, length)
            ids = self._ids(1, self._size(length - cached))
            return {"input_ids": ids, "position": [cached], "key_cache": keys, "value_cache": values}
        keys, values = self._caches([before], 0, self._slots(cached))
        call = {"prefix_length": [cached], "prefix_key": keys, "prefix_value": values}
        if graph == "rank":
            return call | self._trie(cached)
        rows, tokens = 1 if role == "prefix" else self._size(16), self._size(length - cached)
        call["input_ids"] = self._ids(rows, tokens)
        if role == "score":
            call["targets"] = self._ids(rows, tokens)
        if role in ("logits", "scored"):
            own = [self._size(length - cached - tokens + 1) - 1 for _ in range(rows)]
            sequences = [before + self._ids(count).tolist() for count in own]
            keys, values = self._caches(sequences, cached, self._slots(max(own)))
            call |= {"position": own, "key_cache": keys, "value_cache": values}
        if role == "scored":
            call["allowed"] = self._ids(self._size(1024))
        return call

    def _trie(self, cached: int) -> dict[str, object]:
        count, room = self._size(256), self.config.context_length - cached
        depths, downwards = [0], self.random.random()
        while len(depths) < count:
            deepest = min(depths[-1] + 1, room - 1)
            depths.append(deepest if self.random.random() < downwards else int(self.random.integers(deepest + 1)))
        ends = [next((j for j in range(i + 1, count) if depths[j] <= depths[i]), count) for i in range(count)]
        rows, targets = self._size(256), self._size(512)
        return {
            "input_ids": self._ids(1, count),
            "positions": [[cached + depth for depth in depths]],
            "subtree_end": [ends],
            "rows": self.random.integers(count, size=rows, dtype=np.int32),
            "target_rows": self.random.integers(rows, size=targets, dtype=np.int32),
            "targets": self._ids(targets),
        }

    def _size(self, most: int) -> int:
        """From 1 to `most`: as often anywhere as near the start, and sometimes at an end."""
        anywhere, small = self.random.integers(1, most + 1), most ** self.random.random()
        return int(self.random.choice([1, most, anywhere, small], p=[0.05, 0.1, 0.45, 0.4]))

    def _slots(self, used: int) -> int:
        return max(used - 1, 0) + self._size(self.config.context_length - max(used - 1, 0))

    def _ids(self, *shape: int) -> np.ndarray:
        return self.random.integers(self.config.vocab_size, size=shape, dtype=np.int32)

    def _caches(self, sequences: list[list[int]], start: int, slots: int) -> np.ndarray:
        """The true keys and values of each sequence from `start` on, and noise in the other slots."""
        caches = 10 * self.random.standard_normal((2, *self.config.cache_shape(slots, len(sequences))), np.float32)
        for row, ids in enumerate(sequences):
            if len(ids) > start:
                caches[:, :, row, :, : len(ids) - start] = logits_and_caches(self.decoder, ids)[1][..., start:, :]
        return caches
