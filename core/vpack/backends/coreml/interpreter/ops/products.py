"""Matrix products, where nearly all the time goes."""

import math
from collections.abc import Sequence

import numpy as np

from vpack.backends.coreml.interpreter.kernels import operation
from vpack.backends.coreml.interpreter.ops.blas import project
from vpack.backends.coreml.interpreter.ops.reductions import softmax
from vpack.types import Array

_MAX_UNIQUE_SHARE = 0.9  # with fewer repeats, copying the results costs more than it saves


def _linear_together(xs: Sequence[Array], weight: Array, bias: Array | None = None) -> list[Array]:
    parts = [x.reshape(-1, x.shape[-1]) for x in xs]
    rows, places = _unique_rows(np.concatenate(parts))
    joined = linear(rows, weight, bias)
    results, start = [], 0
    for x, part in zip(xs, parts, strict=True):
        own = slice(start, start + len(part))
        results.append(joined[own if places is None else places[own]].reshape(*x.shape[:-1], len(weight)))
        start = own.stop
    return results


def _unique_rows(rows: Array) -> tuple[Array, Array | None]:
    """Deduplicate rows, and return each row's new index. Calls that begin with the same tokens repeat many rows."""
    _, first, places = np.unique(rows[:, 0], return_index=True, return_inverse=True)
    if len(first) <= _MAX_UNIQUE_SHARE * len(rows) and np.array_equal((kept := rows[first])[places], rows):
        return kept, places
    return rows, None


@operation(_linear_together, lambda result, x, *_: result.size * x.shape[-1])
def linear(x: Array, weight: Array, bias: Array | None = None) -> Array:
    if weight.ndim != 2 or x.shape[-1:] != weight.shape[1:]:
        raise ValueError(f"x of shape {list(x.shape)} does not fit a weight of shape {list(weight.shape)}")
    result = project(x.reshape(-1, x.shape[-1]), weight)
    if bias is not None and (bias.shape != result.shape[1:] or np.count_nonzero(bias)):  # coremltools writes zeros
        result += bias
    return result.reshape(*x.shape[:-1], len(weight))


def _matmul_work(result: Array, x: Array, y: Array, transpose_x: bool, transpose_y: bool) -> int:
    return int(result.size * x.shape[-2 if transpose_x and x.ndim > 1 else -1])


@operation(multiply_adds=_matmul_work)
def matmul(x: Array, y: Array, transpose_x: bool = False, transpose_y: bool = False) -> Array:
    return np.asarray(np.matmul(x.mT if transpose_x and x.ndim > 1 else x, y.mT if transpose_y and y.ndim > 1 else y))


def _attention_work(result: Array, query: Array, key: Array, *_: object) -> int:
    return int((query.size + result.size) * key.shape[-2])


@operation(multiply_adds=_attention_work)
def scaled_dot_product_attention(query: Array, key: Array, value: Array, attn_mask: Array | None = None) -> Array:
    scores = query @ key.mT / math.sqrt(query.shape[-1])
    if attn_mask is not None:
        scores = np.where(attn_mask, scores, -np.inf) if attn_mask.dtype == np.bool_ else scores + attn_mask
    return matmul(softmax(scores), value)
