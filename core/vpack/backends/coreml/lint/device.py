"""Rules on what may fail on a device, or while the app is built."""

import stat
from collections import Counter
from collections.abc import Iterator

from vpack.backends.coreml.index import FunctionGraph, PackageIndex
from vpack.backends.coreml.mil import Operation
from vpack.backends.coreml.package import DATE_KEY
from vpack.backends.coreml.values import Constant
from vpack.backends.protocol import Finding
from vpack.io.hashes import list_files

DEVICE_OPERATIONS = frozenset(
    """add cast concat const constexpr_blockwise_shift_scale exp expand_dims gather gather_along_axis greater
    greater_equal linear matmul maximum mul pow range_1d real_div reduce_log_sum_exp reduce_max reduce_mean reduce_sum
    reshape rsqrt scatter_nd select shape silu slice_by_index softmax split squeeze stack sub transpose""".split()  # noqa: SIM905
)
"""The operations known to run in a shipping keyboard: CPU only, FP32."""
_PICKING = ("cast", "gather", "slice_by_index", "squeeze")

_USE_CPU_ONLY = "load it with CPU_ONLY, and say so in the metadata `compute_units`"


def _cpu_only(index: PackageIndex) -> bool:
    return index.package.metadata.get("compute_units") == "CPU_ONLY"


def compute_units(index: PackageIndex) -> Iterator[Finding]:
    if _cpu_only(index):
        return
    compressed = [tensor for tensor in index.tensors if tensor.decodings]
    if table := next((tensor for tensor in compressed if tensor.is_table), None):
        message = f"a gather from the compressed {table.name!r} aborts on the GPU; {_USE_CPU_ONLY}"
        yield Finding("compute-units", "warning", message, table.graph.name)
    for tensor in compressed:
        if {"constexpr_lut_to_dense", "constexpr_blockwise_shift_scale"} <= {op.type for op in tensor.decodings}:
            message = f"a palette with scales, such as {tensor.name!r}, crashes the Neural Engine; {_USE_CPU_ONLY}"
            yield Finding("compute-units", "warning", message, tensor.graph.name)
            return


def scaled_palettes(index: PackageIndex) -> Iterator[Finding]:
    for tensor in index.tensors:
        if [op.type for op in tensor.decodings] == ["constexpr_blockwise_shift_scale", "constexpr_lut_to_dense"]:
            message = (
                "it has palettes stored as integers with a scale, whose test Apple skips before macOS 15.2 for a bug; "
                "try it on iOS 18.0 and 18.1, or require iOS 18.2"
            )
            yield Finding("scaled-palette", "note", message)
            return


def operations(index: PackageIndex) -> Iterator[Finding]:
    for graph in index.graphs.values():
        kinds = {operation.type for operation in graph.operations}
        if "scaled_dot_product_attention" in kinds:
            message = "fused attention is wrong on the Neural Engine in iOS 26; use matmul and softmax"
            yield Finding("fused-attention", "note" if _cpu_only(index) else "warning", message, graph.name)
        if untried := sorted(kinds - DEVICE_OPERATIONS):
            message = f"not among the operations known to run in a keyboard: {', '.join(untried)}; try them on a device"
            yield Finding("untried-operation", "note", message, graph.name)


def head_uses(index: PackageIndex) -> Iterator[Finding]:
    """Phones have run one product with the head, and one lookup in it if it is also the embedding."""
    tables = (tensor.type.shape for tensor in index.tensors if tensor.is_table)
    tokens = max((shape[0] or 0 for shape in tables if shape), default=0)
    heads = (each for each in index.tensors if each.is_matrix and (each.type.shape or ())[:1] == (tokens,))
    if not (head := max(heads, key=lambda each: each.size, default=None)):
        return
    for graph in index.graphs.values():
        uses = Counter(
            operation.type
            for operation in graph.operations
            if (parameter := {"linear": "weight", "gather": "x"}.get(operation.type))
            and head.parts[0] in graph.chain(graph.given(operation, parameter))
        )
        if uses["linear"] > 1:
            message = f"{head.name!r} is multiplied more than once, which has raised a phone's peak; use it once"
            yield Finding("split-head", "warning", message, graph.name)
        if uses["gather"] > 1:
            message = f"{head.name!r} is looked up again; take the targets from the logits, with gather_along_axis"
            yield Finding("head-lookup", "warning", message, graph.name)


def computed_ranges(index: PackageIndex) -> Iterator[Finding]:
    for graph in index.graphs.values():
        ranges = (operation for operation in graph.operations if operation.type == "range_1d")
        if any(_is_computed(graph, each, bound) for each in ranges for bound in ("start", "end", "step")):
            message = (
                "a range has a computed bound, which is reported to fail with the Neural Engine on; "
                "count up to a tensor's size, and add to the result"
            )
            yield Finding("computed-range", "warning", message, graph.name)


def _is_computed(graph: FunctionGraph, operation: Operation, parameter: str) -> bool:
    """Tell whether an argument is anything but a constant or one of a tensor's sizes."""
    source = graph.given(operation, parameter)
    for _ in graph.operations:  # a damaged program may have a loop
        if not isinstance(source, Operation) or source.type not in _PICKING:
            break
        source = graph.given(source, "x")
    return not isinstance(source, Constant) and (source is None or source.type != "shape")


def files(index: PackageIndex) -> Iterator[Finding]:
    folder = index.package.path
    for name in list_files(folder):
        mode = (folder / name).lstat().st_mode
        if name.endswith(".mlmodel") and stat.S_IMODE(mode) == 0o600:  # as coremltools saves every package
            continue
        if stat.S_ISREG(mode) and stat.S_IMODE(mode) & ~0o220 != 0o444:
            message = f"{name} has the mode {stat.S_IMODE(mode):04o}; give it 0644, so that any account can bundle it"
            yield Finding("file-mode", "warning", message)
    if DATE_KEY in index.package.metadata:
        yield Finding("dated", "note", "the metadata holds the day of conversion, so a rebuild gives other bytes")
