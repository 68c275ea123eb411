"""The input sizes at which a function is tested, worked out from its signature alone.

Every flexible axis is tested at its smallest, middle and largest size: alone, and together with the others. New and
cached tokens share the context length, so their axes cannot all be at their largest in one call.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations

from vpack.types import Axis, Signature, TensorSpec

CACHE_SLOTS = 3
"""The token axis of a KV cache [L, B, H, S, E]."""
_LEVELS = ("start", "middle", "end")


@dataclass(frozen=True)
class Sizes:
    """The sizes of one call. A KV cache's axis has `slots`, of which `filled` are used; other axes are used in full."""

    case: str
    filled: Mapping[str, int]
    slots: Mapping[str, int]


@dataclass(frozen=True)
class _Extent:
    """An axis, with the most that it can be filled to."""

    name: str
    most: int
    usual: int
    """Its size while another axis is tested. These differ, so that a mix-up of two axes shows."""
    takes_positions: bool = False
    slots: int | Axis | None = None
    """For a cache's axis, its declared size."""
    in_each_row: bool = False

    def at(self, level: str) -> int:
        return {"start": 1, "middle": (self.most + 1) // 2, "end": self.most}[level]


def cache_axis(tensor: TensorSpec) -> str:
    """Give the name of a cache's slot axis. One of a fixed size has none, but varies in how far it is filled."""
    slots = tensor.shape[CACHE_SLOTS]
    return slots.name if isinstance(slots, Axis) else "the cache"


def domain_sizes(signature: Signature, context_length: int, max_tokens: int) -> list[Sizes]:
    """List the calls that cover a function's domain.

    A call's rows have at most `max_tokens` tokens in all. Where that is too few for the most rows at the greatest
    length, one call has the most rows and another the greatest length.
    """
    extents = _extents(signature, context_length)
    rows = _input_ids(signature).shape[0]
    calls: dict[object, Sizes] = {}
    for case, wanted, is_padded in _cases(extents, context_length):
        filled = _fit_to_context(extents, wanted, context_length)
        for label, within in _within_budget(extents, filled, rows, max_tokens):
            slots = {each.name: _slots(each, within, wanted, is_padded) for each in extents if each.slots}
            if isinstance(rows, Axis):  # padding counts too
                longest = max_tokens // within[rows.name]
                slots |= {e.name: min(slots[e.name], longest) for e in extents if e.slots and e.in_each_row}
            calls.setdefault((*within.values(), *slots.values()), Sizes(case + label, within, slots))
    return list(calls.values())


def first_token_sizes(signature: Signature, context_length: int, case: str) -> Sizes:
    """Give the call that reads one token, with nothing cached."""
    extents = _extents(signature, context_length)
    filled = {each.name: 0 if each.slots else 1 for each in extents}
    return Sizes(case, filled, {each.name: _slots(each, filled, {}, False) for each in extents if each.slots})


def _input_ids(signature: Signature) -> TensorSpec:
    return next(tensor for tensor in signature.inputs if tensor.name == "input_ids")


def _extents(signature: Signature, context_length: int) -> list[_Extent]:
    rows, tokens = _input_ids(signature).shape
    is_tree = any(tensor.name == "positions" for tensor in signature.inputs)  # its nodes may share a position
    extents: dict[str, _Extent] = {}
    for tensor in signature.inputs:
        if tensor.dtype == "float32":
            name, slots, in_each_row = cache_axis(tensor), tensor.shape[CACHE_SLOTS], isinstance(tensor.shape[1], Axis)
            usual = 5 if in_each_row else 4
            # One position is left for the new token.
            extents[name] = _Extent(
                name, context_length - 1, usual, takes_positions=True, slots=slots, in_each_row=in_each_row
            )
        for size in tensor.shape:
            if isinstance(size, Axis) and size.name not in extents:
                if size.high is None:
                    raise ValueError(f"the axis {size.name} has no end, so no gate could cover it")
                if size == tokens:
                    extents[size.name] = _Extent(
                        size.name, size.high, 9 if is_tree else 3, takes_positions=not is_tree, in_each_row=True
                    )
                else:
                    extents[size.name] = _Extent(size.name, size.high, 2 if size == rows else 5 + len(extents))
    return list(extents.values())


def _cases(extents: list[_Extent], context_length: int) -> Iterator[tuple[str, dict[str, int], bool]]:
    """Yield each case's name, the sizes that it wants on some axes, and whether its caches are padded in full."""
    sharing = [each for each in extents if each.takes_positions]
    free_ends = {each.name: each.most for each in extents if not each.takes_positions}

    def shared(among: tuple[_Extent, ...] | list[_Extent], positions: int) -> dict[str, int]:
        has_new_tokens = any(each.slots is None for each in among)
        total = positions - (not has_new_tokens)
        return {each.name: (total + place) // len(among) for place, each in enumerate(among)}

    yield "a short call", {}, False
    for each in extents:
        for level in _LEVELS:
            yield f"{each.name} at its {level}", {each.name: each.at(level)}, False
    if len(extents) == 1:
        return
    yield "all axes at their start", {each.name: 1 for each in extents}, False
    middles = {each.name: each.at("middle") for each in extents}
    yield "all axes at their middle", middles | shared(sharing, context_length // 2), False
    yield "all axes sharing the context", free_ends | shared(sharing, context_length), True
    for pair in combinations(sharing, 2) if len(sharing) > 2 else ():
        yield f"{pair[0].name} and {pair[1].name} sharing the context", shared(pair, context_length), False
    if len(free_ends) > 1:
        yield f"{' and '.join(free_ends)} at their ends", free_ends, False
    for each in sharing if free_ends else ():
        yield f"{', '.join(free_ends)} and {each.name} at their ends", free_ends | {each.name: each.most}, True


def _fit_to_context(extents: list[_Extent], wanted: Mapping[str, int], context_length: int) -> dict[str, int]:
    """Use the wanted sizes, and on the other axes as much of the usual size as fits in the context."""
    filled = {each.name: wanted.get(each.name, min(each.usual, each.most)) for each in extents}
    sharing = [each for each in extents if each.takes_positions]
    room = context_length - all(each.slots for each in sharing)
    for each in sorted(sharing, key=lambda each: each.slots is None):  # caches give way first
        if each.name not in wanted and (excess := sum(filled[other.name] for other in sharing) - room) > 0:
            filled[each.name] = max(filled[each.name] - excess, 0 if each.slots else 1)
    return filled


def _within_budget(
    extents: list[_Extent], filled: dict[str, int], rows: int | Axis, max_tokens: int
) -> Iterator[tuple[str, dict[str, int]]]:
    lengths = {each.name: filled[each.name] for each in extents if each.in_each_row}
    if not isinstance(rows, Axis) or filled[rows.name] * max(lengths.values()) <= max_tokens:
        yield "", filled
        return
    fewer, shorter = max_tokens // max(lengths.values()), max_tokens // filled[rows.name]
    yield f", but {fewer} rows", filled | {rows.name: fewer}
    yield f", but {shorter} tokens a row", filled | {name: min(length, shorter) for name, length in lengths.items()}


def _slots(cache: _Extent, filled: Mapping[str, int], wanted: Mapping[str, int], is_padded: bool) -> int:
    """Size a cache. The one under test has no spare slot, except when it is full; the others have two."""
    if not isinstance(cache.slots, Axis):
        return cache.slots or 0
    count, most = filled[cache.name], cache.slots.high or 0
    if is_padded or count == cache.most:
        return most
    return count if cache.name in wanted else min(count + 2, most) if count else 1
