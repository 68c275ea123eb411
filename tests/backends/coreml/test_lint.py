"""Each rule, on a package that coremltools wrote with the fault and on one without it."""

from unittest import mock

import coremltools as ct
import coremltools.optimize.coreml as optimize
import numpy as np
import pytest
import torch
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import get_new_symbol, types

import vpack
from support import tiny
from support.cli import invoke
from support.programs import MODEL, TABLE, editing, flexible, floats, ints, merge, quantized, save, save_tied, sub_byte
from vpack.backends.coreml.index import index_package
from vpack.backends.coreml.lint import lint
from vpack.backends.coreml.package import Package
from vpack.backends.protocol import Finding

# The converters warn of the very faults that these tests plant.
pytestmark = pytest.mark.filterwarnings("ignore:::coremltools", "ignore:::torch", "ignore::torch.jit.TracerWarning")

X = floats(4, 32)
SEEN = np.tri(4, 32, dtype=bool)
LOWEST = torch.finfo(torch.float32).min
IDS = ints([1, 2])


def linted(path):
    return lint(index_package(Package(path)))


def found(path, cpu_only=True):
    """The rules and severities, less what every package from coremltools has."""
    with editing(path) as model:
        model.description.metadata.userDefined["compute_units"] = "CPU_ONLY" if cpu_only else "ALL"
    usual = ("file-mode", "dated", "untried-operation")
    return [(finding.rule, finding.severity) for finding in linted(path) if finding.rule not in usual]


def test_a_sound_package_has_no_finding(tmp_path):
    path = save_tied(tmp_path)
    assert {finding.rule for finding in linted(path)} >= {"compute-units", "dated"}
    with editing(path) as model:
        model.description.metadata.userDefined.clear()
        model.description.metadata.userDefined["compute_units"] = "CPU_ONLY"
    for file in path.rglob("*.*"):
        file.chmod(0o755 if file.is_dir() else 0o644)
    assert linted(path) == ()
    (path / MODEL).chmod(0o600)  # as coremltools saves it
    assert linted(path) == ()
    (path / MODEL).chmod(0o755)
    (finding,) = linted(path)
    assert (finding.rule, finding.function) == ("file-mode", None)
    assert "model.mlmodel has the mode 0755" in finding.message


def described(model):
    return model.description.input[0].type.multiArrayType


def bake(model):
    model.mlProgram.functions["main"].inputs[0].type.tensorType.dimensions[1].constant.size = 5


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (bake, ("baked-length", "error")),
        (lambda model: described(model).ClearField("shapeRange"), ("lost-range", "error")),
        (lambda model: setattr(described(model).shapeRange.sizeRanges[1], "upperBound", 2), ("lost-range", "warning")),
        (lambda model: setattr(described(model), "dataType", described(model).FLOAT32), ("interface", "error")),
        (lambda model: described(model).shapeRange.sizeRanges.pop(), ("interface", "error")),
    ],
)
def test_the_description_against_the_program(tmp_path, edit, expected):
    path = save_tied(tmp_path)
    with editing(path) as model:
        edit(model)
    assert found(path) == [expected]


@pytest.mark.parametrize(("rows", "expected"), [(4, [("baked-length", "warning")]), (-1, [])])
def test_a_reshape_to_the_traced_length(tmp_path, rows, expected):
    assert found(save(tmp_path, lambda x: mb.reshape(x=x, shape=[rows, 2, 16]), flexible((1, 8), 32))) == expected


def test_a_range_that_nobody_stated_is_blamed_on_that(tmp_path):
    program = mb.program([mb.TensorSpec((1, get_new_symbol()))], opset_version=ct.target.iOS18)(lambda x: mb.relu(x=x))
    ct.convert(program, minimum_deployment_target=ct.target.iOS18, skip_model_load=True).save(tmp_path / "a.mlpackage")
    [message] = [each.message for each in linted(tmp_path / "a.mlpackage") if each.rule == "lost-range"]
    assert "whose range it was not told" in message


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (lambda x: mb.add(x=x, y=X), [("baked-length", "warning")]),
        (lambda x: mb.add(x=x, y=X[:1]), []),
        (lambda x: mb.add(x=mb.reduce_mean(x=x, axes=[0]), y=X), []),
    ],
    ids=["a constant of the traced length", "a bias", "pooling"],
)
def test_a_ranged_input_whose_outputs_are_fixed(tmp_path, body, expected):
    assert found(save(tmp_path, body, flexible((1, 8), 32))) == expected


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [((1, 8), 4, [("mixed-shapes", "error")]), ((1, 8), (1, 8), []), (4, 4, [])],
)
def test_a_state_beside_fixed_and_ranged_inputs(tmp_path, first, second, expected):
    inputs = [flexible(first), flexible(second)]
    inputs[0].name, inputs[1].name = "x", "y"
    specs = [mb.TensorSpec(tensor.shape.symbolic_shape) for tensor in inputs]

    @mb.program([*specs, mb.StateTensorSpec((1,), types.fp16)], opset_version=ct.target.iOS18)
    def program(x, y, total):
        value = mb.reduce_sum(x=mb.concat(values=[x, y], axis=0), keep_dims=True)
        return mb.coreml_update_state(state=total, value=mb.cast(x=value, dtype="fp16"))

    model = ct.convert(program, inputs=inputs, minimum_deployment_target=ct.target.iOS18, skip_model_load=True)
    model.save(tmp_path / "model.mlpackage")
    assert found(tmp_path / "model.mlpackage") == expected


def test_ranges_mixed_with_enumerated_shapes(tmp_path):
    path = save(tmp_path, lambda x, y: mb.concat(values=[x, y], axis=0), flexible((1, 8)), flexible((1, 8)))
    assert found(path) == []
    with editing(path) as model:
        for length in (1, 8):
            described(model).enumeratedShapes.shapes.add(shape=[length])
    assert found(path) == [("mixed-shapes", "error")]


@pytest.mark.parametrize(
    ("norm", "expected"),
    [
        (lambda x: torch.nn.functional.rms_norm(x, [32], eps=1e-5), [("rms-norm", "error")]),
        (lambda x: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5), []),
        (lambda x: x.clamp(max=3.0).clamp(min=0.5), []),
    ],
)
def test_what_coremltools_makes_of_torch(tmp_path, norm, expected):
    assert found(from_torch(tmp_path, norm, X.shape)) == expected


def from_torch(folder, forward, shape=X.shape, precision=ct.precision.FLOAT32, compress=None, target="iOS18"):
    module = type("Module", (torch.nn.Module,), {"forward": lambda _, x: forward(x)})().eval()
    with mock.patch("gc.collect"):
        model = ct.convert(
            torch.jit.trace(module, torch.from_numpy(X)),
            inputs=[flexible(*shape)],
            minimum_deployment_target=ct.target[target],
            compute_precision=precision,
            skip_model_load=True,
        )
        (compress(model) if compress else model).save(str(folder / "model.mlpackage"))
    return folder / "model.mlpackage"


FP16, FP32 = ct.precision.FLOAT16, ct.precision.FLOAT32


def fp16_but(*kinds):
    return ct.transform.FP16ComputePrecision(lambda operation: operation.op_type not in kinds)


def mean(x):
    return x.mean(-1, keepdim=True)


def rms(x):
    return x * torch.rsqrt(mean(x.pow(2)) + 1e-6)


def by_its_peak(x):
    peak = x.abs().amax(-1, keepdim=True)
    return x / peak * torch.rsqrt(mean((x / peak).square()) + 1e-6 / peak / peak)


NORMS = {
    "pow and rsqrt": (rms, FP16, True),
    "mul and sqrt": (lambda x: x / torch.sqrt(mean(x * x) + 1e-6), FP16, True),
    "square and a power": (lambda x: x * (mean(x.square()) + 1e-6) ** -0.5, FP16, True),
    "a sum": (lambda x: x / (x * x).sum(-1, keepdim=True).clamp(min=1e-4).sqrt(), FP16, True),
    "a cast that the converter drops": (lambda x: rms(x.float()), FP16, True),
    "scaled up": (lambda x: rms(x * 8), FP16, True),
    "only the square in FP32": (rms, fp16_but("pow"), True),
    "the norm in FP32": (rms, fp16_but("pow", "reduce_mean", "add", "rsqrt"), False),
    "scaled down": (lambda x: rms(x / 64), FP16, False),
    "clamped": (lambda x: rms(x.clamp(-60, 60)), FP16, False),
    "scaled by its peak": (by_its_peak, FP16, False),
    "no squares": (lambda x: x * torch.rsqrt(mean(x * x.tanh()) + 1e-6), FP16, False),
}


@pytest.mark.parametrize(("norm", "precision", "noted"), NORMS.values(), ids=NORMS)
def test_a_norm_whose_squares_overflow(tmp_path, norm, precision, noted):
    assert found(from_torch(tmp_path, norm, precision=precision)) == [("fp16-norm", "note")] * noted


def padding(x, value):
    return (1 - (x[:1] > 0).float()) * value


MASKS = {
    "BERT's, cast to FP16": (lambda x: x + padding(x, LOWEST), fp16_but("mul"), "warning"),
    "BERT's in FP32": (lambda x: x + padding(x, LOWEST), FP32, "warning"),
    "-1e9 cast to FP16": (lambda x: x + padding(x, -1e9), FP16, "warning"),
    "-6e4 in FP16": (lambda x: x + padding(x, -6e4), FP16, None),
    "causal, then scaled": (lambda x: (x + torch.full((4, 32), LOWEST).triu(1)) / 8, FP16, "warning"),
    "0 times -inf": (lambda x: x + padding(x, LOWEST), FP16, "error"),
    "0 times a filled -inf": (lambda x: x.masked_fill(x < 0, -torch.inf) * (x > 0).float(), FP16, "error"),
    "-inf less itself": (lambda x: x + x.masked_fill(x < 0, -torch.inf).triu(1), FP16, "error"),
    "a whole row": (lambda x: x + torch.full((4, 32), -torch.inf).triu(0), FP16, "error"),
    "into a product": (lambda x: (x + padding(x, LOWEST)) @ x.T, fp16_but("mul"), "error"),
}


@pytest.mark.parametrize(("scores", "precision", "severity"), MASKS.values(), ids=MASKS)
def test_a_mask_is_an_error_only_if_it_gives_nan(tmp_path, scores, precision, severity):
    path = from_torch(tmp_path, lambda x: scores(x).softmax(-1), precision=precision)
    assert found(path) == [("non-finite", severity)] * bool(severity)


@pytest.mark.parametrize(
    ("forward", "rows", "warns"),
    [
        (lambda x: torch.where(x[:, :1] > x[:, 0], x @ x.T, -1e9).softmax(-1), (1, 8), True),
        (lambda x: (x @ x.T).masked_fill(x[None, :, 0] > 0, -1e9).softmax(-1), (1, 8), True),
        (lambda x: torch.where(x > 0, x[:1], x), (1, 8), True),
        (lambda x: torch.where(x[:, :1] > x[:, 0], x @ x.T, -1e9).softmax(-1), 4, False),
        (lambda x: (x @ x.T + (x[:, :1] > x[:, 0]).float() * -1e9).softmax(-1), (1, 8), False),
        (lambda x: torch.nn.functional.embedding(x.abs().int(), torch.from_numpy(TABLE)), (1, 8), False),
    ],
    ids=["where", "masked_fill", "one row", "fixed shapes", "added mask", "guard for negative indices"],
)
def test_a_select_that_broadcasts_over_a_flexible_axis(tmp_path, forward, rows, warns):
    assert found(from_torch(tmp_path, forward, (rows, 32))) == [("broadcast-select", "warning")] * warns


@pytest.mark.parametrize(
    ("value", "added", "selected"),
    [
        (-1e9, None, None),
        (-1e4, ("weak-mask", "warning"), ("weak-mask", "warning")),
        (LOWEST, ("non-finite", "warning"), ("non-finite", "warning")),
        (-np.inf, ("non-finite", "warning"), ("non-finite", "warning")),
        (np.inf, ("non-finite", "error"), ("non-finite", "warning")),
        (np.nan, ("non-finite", "error"), ("non-finite", "error")),
    ],
)
def test_masks(tmp_path, value, added, selected):
    mask = np.where(SEEN, 0, value).astype(np.float32)
    adding = save(tmp_path, lambda x: mb.softmax(x=mb.add(x=x, y=mask)), X, name="adding")
    selecting = save(tmp_path, lambda x: mb.softmax(x=mb.select(cond=SEEN, a=x, b=np.float32(value))), X)
    assert found(adding) == ([added] if added else [])
    assert found(selecting) == ([selected] if selected else [])


def test_a_scale_that_is_not_finite(tmp_path):
    scale = np.ones((96, 1), np.float32)
    scale[95] = np.inf

    def body(x):
        return mb.linear(x=x, weight=mb.constexpr_blockwise_shift_scale(data=TABLE.astype(np.int8), scale=scale))

    assert found(save(tmp_path, body, X)) == [("non-finite", "error")]


def test_fused_attention_and_untried_operations(tmp_path):
    path = save(tmp_path, lambda x: mb.scaled_dot_product_attention(query=x, key=x, value=mb.tanh(x=x)), X[None])
    assert found(path, cpu_only=False) == [("fused-attention", "warning")]
    assert found(path) == [("fused-attention", "note")]
    (note,) = [finding for finding in linted(path) if finding.rule == "untried-operation"]
    assert "scaled_dot_product_attention, tanh" in note.message


def palettized(weight):
    scale = np.abs(weight).max(axis=1, keepdims=True)
    indices = sub_byte(np.round((weight / scale + 1) * 7.5), "uint4")
    dense = mb.constexpr_lut_to_dense(
        indices=indices, lut=np.linspace(-1, 1, 16, dtype=np.float32).reshape(1, 1, 16, 1)
    )
    return mb.constexpr_blockwise_shift_scale(data=dense, scale=scale, name="table")


def plain(weight):
    return mb.const(val=weight.copy())


OTHER = floats(96, 32, seed=1)
ANGLES = np.arange(96)[:, None] * 1e4 ** -np.linspace(0, 1, 32)
COS, SIN = np.cos(ANGLES).astype(np.float32), np.sin(ANGLES).astype(np.float32)


@pytest.mark.parametrize(
    ("table", "head", "expected"),
    [
        (lambda: plain(TABLE), lambda: plain(OTHER), []),
        (lambda: plain(TABLE), lambda: plain(TABLE), ["duplicate-blob"]),
        (lambda: quantized(TABLE, "a"), lambda: quantized(TABLE), ["duplicate-blob"]),
        (lambda: quantized(TABLE, "a"), lambda: palettized(TABLE), ["two-recipes"]),
        (lambda: quantized(TABLE, "a"), lambda: palettized(OTHER), []),
        (lambda: plain(TABLE), lambda: quantized(TABLE), ["two-recipes", "uncompressed-table"]),
        (lambda: plain(TABLE), lambda: quantized(OTHER), ["uncompressed-table"]),
        (lambda: plain(COS), lambda: quantized(OTHER), []),
        (lambda: plain(SIN), lambda: quantized(OTHER), []),
        (lambda: quantized(COS, "a"), lambda: quantized(OTHER), ["compressed-rotary"]),
    ],
)
def test_how_a_table_and_a_head_are_stored(tmp_path, table, head, expected):
    path = save(tmp_path, lambda ids: mb.linear(x=mb.gather(x=table(), indices=ids), weight=head()), IDS)
    assert found(path) == [(rule, "warning") for rule in expected]


def compressing(function, config):
    return lambda model: function(model, optimize.OptimizationConfig(config))


INT8 = {"compress": compressing(optimize.linear_quantize_weights, optimize.OpLinearQuantizerConfig())}
PALETTE = {"compress": compressing(optimize.palettize_weights, optimize.OpPalettizerConfig("uniform", 4))}
TABLES = {
    "side by side": (np.hstack([COS, SIN]), INT8, True),
    "sines first": (np.hstack([SIN, COS]), INT8, True),
    "interleaved": (np.stack([COS, SIN], -1).reshape(96, 64), INT8, True),
    "pairs": (np.stack([COS, SIN], -1), INT8, True),
    "stacked": (np.stack([SIN, COS]), INT8, True),
    "one above the other": (np.vstack([SIN, COS]), INT8, True),
    "rows in turn": (np.stack([SIN, COS], 1).reshape(192, 32), INT8, True),
    "positions last": (np.hstack([SIN, COS]).T, INT8, True),
    "scaled": (1.2 * np.hstack([COS, SIN]), INT8, True),
    "4 bits": (np.hstack([COS, SIN]), PALETTE, True),
    "for iOS 17": (np.hstack([COS, SIN]), INT8 | {"target": "iOS17"}, True),
    "learned, with a padding row": (np.tanh(TABLE) * (np.arange(96) > 0)[:, None], INT8, False),
    "a mask": (np.tri(96, 32, 15), INT8, False),
}


@pytest.mark.parametrize(("table", "options", "warns"), TABLES.values(), ids=TABLES)
def test_cosines_and_sines_in_one_compressed_table(tmp_path, table, options, warns):
    table = torch.tensor(table, dtype=torch.float32)
    path = from_torch(tmp_path, lambda x: table[x[0].abs().int()], precision=FP16, **options)
    assert found(path) == [("compressed-rotary", "warning")] * warns


def test_a_failed_lint_does_not_say_that_it_has_no_errors(tiny_source, tmp_path):
    fault = (lambda index: [Finding("newer", "error", "unheard of"), Finding("older", "note", "known")],)
    with mock.patch("vpack.backends.coreml.lint._RULES", fault), pytest.raises(vpack.CheckError) as caught:
        tiny.build(tiny_source, tmp_path / "out", graphs="stateless")
    assert '"1 of 2 checks failed"' in caught.value.report.read_text()


def test_the_build_counts_the_remarks_that_inspect_shows(tiny_source, tmp_path):
    built = tiny.build(tiny_source, tmp_path / "out", graphs="batch", recipe="pal4")
    shown = invoke("inspect", built.output).stdout.count("untried-operation")
    assert shown == sum(len(package.findings) for package in vpack.inspect(built.output)) == 1
    for gates in (built.report.gates, vpack.verify(built.output).gates):
        [gate] = [gate for gate in gates if gate.name == "lint"]
        assert (gate.summary, len(gate.figures["findings"])) == ("no errors; `vpack inspect` shows 1 remark", 1)


@pytest.mark.parametrize(
    ("table", "head", "expected"),
    [
        (TABLE, None, ["duplicate-blob"]),
        (floats(48, 48), None, ["duplicate-blob"]),
        (floats(70_000, 16), None, ["duplicate-blob"]),
        (TABLE, OTHER, []),
    ],
    ids=["tied", "square", "large vocabulary", "untied"],
)
def test_a_table_stored_again_transposed(tmp_path, table, head, expected):
    transposed = np.ascontiguousarray((table if head is None else head).T)
    path = save(tmp_path, lambda ids: mb.matmul(x=mb.gather(x=plain(table), indices=ids), y=transposed), IDS)
    assert found(path) == [(rule, "warning") for rule in expected]


@pytest.mark.parametrize(("recipe", "noted"), [("pal4-r1", True), ("pal4", False), ("int8-b32", False)])
def test_scaled_palettes_get_a_note(tiny_source, tmp_path, recipe, noted):
    built = tiny.build(tiny_source, tmp_path / "out", graphs="stateless", recipe=recipe)
    [package] = built.output.glob("Resources/*.mlpackage")
    assert [each.severity for each in linted(package) if each.rule == "scaled-palette"] == ["note"] * noted


def test_functions_compressed_apart(tmp_path):
    first, second = (
        save(tmp_path, lambda x: mb.linear(x=x, weight=encode(TABLE)), X, name=encode.__name__)  # noqa: B023
        for encode in (quantized, palettized)
    )
    assert found(merge(tmp_path, a=first, b=first)) == []
    (tmp_path / "apart").mkdir()
    assert found(merge(tmp_path / "apart", a=first, b=second)) == [("unshared-weights", "warning")]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (lambda x: mb.linear(x=x, weight=quantized(TABLE)), []),
        (lambda x: mb.linear(x=x, weight=palettized(TABLE)), [("compute-units", "warning")]),
        (lambda x: mb.gather(x=quantized(TABLE), indices=mb.cast(x=x, dtype="int32")), [("compute-units", "warning")]),
    ],
)
def test_what_runs_only_on_the_cpu(tmp_path, body, expected):
    path = save(tmp_path, body, X)
    assert found(path, cpu_only=False) == expected
    assert found(path) == []
