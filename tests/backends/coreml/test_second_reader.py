"""Whole packages, evaluated by coremltools itself, so that the portable runtime is not the only witness.

With its inputs turned into constants, a function's outputs follow from coremltools' own value inference.
"""

from functools import cache

import numpy as np
import pytest
import torch

import vpack
from support import tiny
from vpack.backends.coreml.compat import import_coremltools
from vpack.graphs import GRAPH_ROLES
from vpack.graphs.checks.tolerance import compare
from vpack.graphs.engine import caches_read_by
from vpack.release.probes import read_probes

ct = import_coremltools()
from coremltools.converters.mil.frontend.milproto.load import load_mil_proto  # noqa: E402
from coremltools.converters.mil.mil import Builder, Function  # noqa: E402
from coremltools.converters.mil.mil.ops.defs.iOS15 import reduction  # noqa: E402

SWITCHES = {"n_kv_heads": 1, "rotary": vpack.Rotary(), "windows": (5,), "norm": "layernorm", "activation": "gelu"}


@pytest.fixture(scope="module")
def switched_release(tmp_path_factory):
    """The other operations of the decoder, with palettes, in one merged package."""
    folder = tmp_path_factory.mktemp("second-reader")
    source = tiny.write_model(folder / "source", n_layers=1, **SWITCHES)
    return tiny.build(source, folder / "release", graphs=list(GRAPH_ROLES), merge=True, recipe="pal4-r8").output


@cache
def loaded(package):
    data = package / "Data/com.apple.CoreML"
    spec = ct.utils.load_spec(str(data / "model.mlmodel"))
    return load_mil_proto(spec.mlProgram, spec.specificationVersion, str(data / "weights"))


@pytest.fixture(autouse=True)
def _plain_keepdims(monkeypatch):
    """coremltools hands its reductions a NumPy bool, which NumPy 2.4 refuses."""
    for kind in (reduction.reduce_mean, reduction.reduce_sum, reduction.reduce_max, reduction.reduce_log_sum_exp):

        def get_operator(self, usual=kind.get_operator):
            return lambda x, axis, keepdims: usual(self)(x, axis=axis, keepdims=bool(keepdims))

        monkeypatch.setattr(kind, "get_operator", get_operator)


def evaluated(function, inputs):
    """Build each operation again on known values. coremltools then infers its value."""
    with Function({}, opset_version=ct.target.iOS18):
        values = {function.inputs[name]: value for name, value in inputs.items()}
        for operation in function.operations:
            results = _results(operation, values)
            values.update(zip(operation.outputs, results, strict=True))
    return {output.name: np.asarray(values[output]) for output in function.outputs}


def _results(operation, values):
    if operation.op_type == "const":
        return [operation.outputs[0].val]
    if operation.op_type == "constexpr_lut_to_dense":  # its palette may itself be compressed
        return [operation.decompress(values[operation.indices], values[operation.lut], None)]
    if operation.op_type.startswith("constexpr_"):
        return [operation.materialized_val_inference()]
    given = {
        name: [values[part] for part in bound] if isinstance(bound, list | tuple) else values[bound]
        for name, bound in operation.inputs.items()
    }
    if operation.op_type == "silu":  # it has no value inference
        return [torch.nn.functional.silu(torch.tensor(given["x"])).numpy()]
    made = getattr(Builder, operation.op_type)(**given)
    return [each.val for each in (made if isinstance(made, list | tuple) else [made])]


@pytest.mark.parametrize("model", ["tiny_release", pytest.param("switched_release", marks=pytest.mark.full)])
@pytest.mark.parametrize(("graph", "role"), [(graph, role) for graph in GRAPH_ROLES for role in GRAPH_ROLES[graph]])
def test_coremltools_computes_what_the_portable_runtime_does(request, model, graph, role):
    release = vpack.Release.open(request.getfixturevalue(model), "portable")
    program = loaded(release.root / release.manifest.graphs[graph].path)
    probes, runner = read_probes(release.root), release.runner(graph)
    calls = {call.case: call for call in probes.calls if (call.graph, call.role) == (graph, role)}
    call = calls.get("all axes at their middle") or calls["T at its middle"]
    inputs = call.inputs(runner.config, caches_read_by(runner, probes.call_sequences))
    inputs |= {name: np.array(values, np.int32) for name, values in call.integers.items()}
    ours, theirs = runner.run(role, inputs), evaluated(program.functions[runner.functions[role]], inputs)
    assert ours.keys() == theirs.keys()
    for name in ours:
        assert compare(theirs[name], ours[name]).passed, name
