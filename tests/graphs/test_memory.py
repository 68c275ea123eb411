"""Each function's estimated memory and work against what the portable runtime really takes."""

from functools import cache

import pytest

import vpack
from support import tiny
from support.memory import WIDE, measured, write_wide_package
from vpack.backends.coreml.interpreter.ops import blas
from vpack.graphs import GRAPH_ROLES, GRAPHS

FUNCTIONS = [(graph, role) for graph, roles in GRAPH_ROLES.items() for role in roles]
ROW = 4 * WIDE.vocab_size
inspected = cache(vpack.inspect)


@pytest.fixture(scope="module")
def wide_package(tmp_path_factory):
    """A model whose logits outweigh all else, with grouped heads and its functions merged."""
    return write_wide_package(tmp_path_factory.mktemp("wide"))


def opened(path, graph, role):
    """A function of the wide package or of a release, and its estimate."""
    name = f"{graph}_{role}"
    if path.suffix != ".mlpackage":
        entry = vpack.Manifest.read(path).graphs[graph]
        path, name = path / entry.path, entry.functions[role]
    [package] = inspected(path)
    return vpack.open_package(path, "portable").function(name), package.memory.functions[name]


@pytest.mark.parametrize(
    ("model", "config"), [("tiny_release", tiny.CONFIG), ("wide_package", WIDE)], ids=["tiny", "wide"]
)
@pytest.mark.parametrize(("graph", "role"), FUNCTIONS)
def test_the_estimate_is_near_the_measured_peak_and_its_counts_are_exact(request, model, config, graph, role):
    function, memory = opened(request.getfixturevalue(model), graph, role)
    for call in (memory.typical, memory.largest):
        peak, usage = measured(function, call.shapes)
        assert (call.inputs, call.outputs, call.multiply_adds) == (usage.bytes_in, usage.bytes_out, usage.multiply_adds)
        # The estimate counts a layer's slice of a cache as a copy, where NumPy has a view.
        assert peak >= 0.9 * call.peak - call.caches / config.n_layers
        # A view keeps its whole source alive, kernels have temporaries, and Python has objects of its own.
        assert peak <= 1.4 * call.peak + 50_000


@pytest.mark.parametrize(("graph", "role"), FUNCTIONS)
def test_the_calls_are_the_graphs_typical_sizes_and_its_bounds(tiny_release, graph, role):
    _, memory = opened(tiny_release, graph, role)
    typical, inputs = (
        GRAPHS[graph].functions[role].typical_sizes,
        vpack.graph_signature(tiny.CONFIG, graph, role).inputs,
    )
    flexible = [spec for spec in inputs if not all(isinstance(size, int) for size in spec.shape)]
    for call, size_of in ((memory.typical, lambda axis: typical[axis.name]), (memory.largest, lambda axis: axis.high)):
        assert call.shapes == {
            s.name: tuple(n if isinstance(n, int) else size_of(n) for n in s.shape) for s in flexible
        }


def test_caches_are_the_keys_and_values_that_go_in_and_come_out(tiny_release):
    slot = 2 * tiny.CONFIG.n_layers * tiny.CONFIG.d_model * 4
    slots = {("stateless", "main"): 0, ("kv", "main"): 2 * 48, ("batch", "logits"): 32 + 16 * 8 + 16}
    for function, count in slots.items():
        assert opened(tiny_release, *function)[1].typical.caches == count * slot


@pytest.mark.parametrize("tiles", [True, False], ids=["with BLAS as it is", "with no tiles"])
@pytest.mark.parametrize(
    ("graph", "role", "typical", "largest"),
    [
        ("stateless", "main", 16, 48),
        ("kv", "main", 1, 48),
        ("rank", "main", 24, 256),
        ("batch", "score", 16 * 8, 16 * 48),
        ("batch", "scored", 16, 16),
        ("batch", "logits", 16, 16),
    ],
)
def test_a_function_copies_its_logits_only_to_add_them_up(
    wide_package, monkeypatch, graph, role, typical, largest, tiles
):
    if not tiles:
        monkeypatch.setattr(blas, "_tiling_blas", lambda: None)
    function, memory = opened(wide_package, graph, role)
    for call, rows in ((memory.typical, typical), (memory.largest, largest)):
        beside = call.inputs + call.outputs - (0 if role in ("score", "scored") else rows * ROW)
        logits = rows * ROW * (2 if graph == "rank" or role in ("score", "scored") else 1)
        assert logits <= call.peak <= 1.02 * logits + beside + call.caches
        assert measured(function, call.shapes)[0] <= 1.25 * logits + beside + call.caches


@pytest.mark.parametrize("rows", [1, 2, 256])
def test_each_row_is_multiplied_by_the_head_once(wide_package, rows):
    function, memory = opened(wide_package, "rank", "main")
    typical = memory.typical.shapes["rows"][0]
    work = measured(function, memory.typical.shapes | {"rows": (rows,)})[1].multiply_adds
    assert work - memory.typical.multiply_adds == (rows - typical) * WIDE.vocab_size * WIDE.d_model
