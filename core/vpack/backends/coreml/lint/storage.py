"""Rules on how the weights are stored."""

import statistics
from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import islice, product

import numpy as np

from vpack.backends.coreml.index import PackageIndex, StoredTensor
from vpack.backends.protocol import Finding
from vpack.io.hashes import sha256_bytes
from vpack.types import Array

_LARGE = 2048  # elements; coremltools compresses nothing smaller
_MIN_COSINE = 0.9  # between two encodings of one weight; unrelated weights are near 0
_MAX_PAIRS = 1000
_ROUNDING = 0.08  # how far 4 bits move a value of a table that spans -1 to 1
_MIN_ANGLES = 8


def repeated_weights(index: PackageIndex) -> Iterator[Finding]:
    tensors = [tensor for tensor in index.tensors if tensor.size > _LARGE and tensor.parts]
    copies = list(_exact_duplicates(tensors))
    for first, second in copies:
        cost = f"{second.stored_bytes:,} bytes"
        if first.functions.keys().isdisjoint(second.functions):
            yield _unshared(first, second, f"the same {cost}")
        else:
            message = f"{first.name!r} and {second.name!r} store the same {cost}; make them one constant"
            yield Finding("duplicate-blob", "warning", message, second.graph.name)
    reported = {id(second) for _, second in copies}
    for first, second in islice(_possible_duplicates([t for t in tensors if id(t) not in reported]), _MAX_PAIRS):
        if first is second or not _similar_rows(first, second):
            continue
        if first.functions.keys().isdisjoint(second.functions):
            yield _unshared(first, second, "two encodings of one weight")
        else:
            message = (
                f"{first.name!r} ({first.encoding}) and {second.name!r} ({second.encoding}) are one tied weight, "
                "stored in two ways; compress it once"
            )
            yield Finding("two-recipes", "warning", message, second.graph.name)


def _unshared(first: StoredTensor, second: StoredTensor, what: str) -> Finding:
    message = (
        f"{second.name!r}, and {first.name!r} of function {first.graph.name!r}, store {what}; "
        "compress once, and share the result between the functions"
    )
    return Finding("unshared-weights", "warning", message, second.graph.name)


def _exact_duplicates(tensors: list[StoredTensor]) -> Iterator[tuple[StoredTensor, StoredTensor]]:
    """Pairs whose largest parts have equal bytes in two places. Only those that start alike are hashed."""
    groups: dict[Hashable, dict[Hashable, tuple[StoredTensor, Array]]] = defaultdict(dict)
    for tensor in tensors:
        bulk = max(tensor.parts, key=lambda part: part.stored.nbytes)
        if bulk.stored.dtype.kind != "O":
            step = len(bulk.stored) // 8 + 1
            sketch = bulk.type.element, len(bulk.stored), bulk.stored[:64].tobytes(), bulk.stored[::step].tobytes()
            groups[sketch].setdefault(bulk.source, (tensor, bulk.stored))
    for group in groups.values():
        firsts: dict[str, StoredTensor] = {}
        for tensor, data in group.values() if len(group) > 1 else ():
            if (first := firsts.setdefault(sha256_bytes(data), tensor)) is not tensor:
                yield first, tensor


def _possible_duplicates(tensors: list[StoredTensor]) -> Iterator[tuple[StoredTensor, StoredTensor]]:
    """Pairs that may be one weight: a table and a matrix of one shape, or one name in two functions."""
    by_shape: dict[Hashable, list[StoredTensor]] = defaultdict(list)
    for tensor in tensors:
        by_shape[tensor.type.shape].append(tensor)
    for group in by_shape.values():
        yield from product([t for t in group if t.is_table], [t for t in group if t.is_matrix and not t.is_table])
        by_name: dict[str, StoredTensor] = {}
        for tensor in group:
            if (first := by_name.setdefault(tensor.name, tensor)) is not tensor and tensor.name:
                yield first, tensor


def _similar_rows(first: StoredTensor, second: StoredTensor) -> bool:
    a, b = first.first_rows(), second.first_rows()
    if a is None or b is None or a.shape[1:] != b.shape[1:]:
        return False
    return _high_cosine(a[: len(b)], b[: len(a)])


def _high_cosine(a: Array, b: Array) -> bool:
    return bool(np.vdot(a, b) > _MIN_COSINE * np.linalg.norm(a) * np.linalg.norm(b))


def transposed_tables(index: PackageIndex) -> Iterator[Finding]:
    large = [tensor for tensor in index.tensors if tensor.size > _LARGE and len(tensor.type.shape or ()) == 2]
    matrices: dict[Hashable, list[StoredTensor]] = defaultdict(list)
    for tensor in large:
        if tensor.is_matrix and not tensor.is_table:
            matrices[(tensor.type.shape or ())[::-1]].append(tensor)
    pairs = ((table, matrix) for table in large if table.is_table for matrix in matrices[table.type.shape])
    for table, matrix in islice(pairs, _MAX_PAIRS):
        a, b = table.first_rows(), matrix.first_rows()
        if a is None or b is None:
            continue
        # The first rows of the two share only the top left corner.
        a, b = a[:, : len(b)], b[:, : len(a)].T
        if a.shape == b.shape and _high_cosine(a, b):
            message = (
                f"{matrix.name!r} is the table {table.name!r} again, transposed, in {matrix.stored_bytes:,} bytes; "
                "give the table itself to `linear`"
            )
            yield Finding("duplicate-blob", "warning", message, matrix.graph.name)


def uneven_compression(index: PackageIndex) -> Iterator[Finding]:
    compressed = [tensor for tensor in index.tensors if tensor.decodings]
    if not compressed:
        return
    typical = max(statistics.median_low(tensor.size for tensor in compressed), _LARGE + 1)
    for tensor in index.tensors:
        if not tensor.decodings and tensor.size >= typical and (tensor.is_table or tensor.is_matrix):
            if (rows := tensor.first_rows()) is not None and not (_is_rotary(rows) or _is_mask(rows)):
                message = (
                    f"{tensor.name!r} ({tensor.type}, {tensor.stored_bytes:,} bytes) is not compressed, though "
                    "other weights are; compress it, unless that is meant"
                )
                yield Finding("uncompressed-table", "warning", message, tensor.graph.name)
        elif tensor.decodings and not tensor.is_matrix and _is_rotary(tensor.first_rows()):
            message = f"{tensor.name!r} looks like rotary cosines or sines, and is compressed; keep it exact"
            yield Finding("compressed-rotary", "warning", message, tensor.graph.name)


def _is_rotary(rows: Array | None) -> bool:
    """Look along every axis for position 0, where each cosine is 1 and each sine 0, however they are laid out."""
    if rows is None:
        return False
    rows = rows / np.abs(rows).max()  # some tables are scaled, as YaRN's are
    is_one, is_zero = np.abs(rows - 1) < _ROUNDING, np.abs(rows) < _ROUNDING
    if (is_one | is_zero).all():  # a mask
        return False
    for axis in (axis for axis, size in enumerate(rows.shape) if size > 2 and rows.size >= size * _MIN_ANGLES):
        ones, zeros, second = is_one.take(0, axis), is_zero.take(0, axis), rows.take(1, axis)
        # A learned table may start with a padding row of zeros, but what follows it is not sines.
        has_sines = second.min() > -_ROUNDING and abs(second.max() - np.sin(1)) < _ROUNDING
        if (ones | zeros).all() and (ones.mean() > 1 / 3 or has_sines or is_one.take(1, axis).all()):
            return True
    return False


def _is_mask(rows: Array) -> bool:
    start = rows.reshape(-1)[: rows.shape[-1]]
    return bool((np.isin(start, (0, 1)) | (start <= -1e4)).all() and start.any())
