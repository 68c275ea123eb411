"""Compressed weights, as coremltools writes them, against its `decompress_weights`."""

import coremltools.optimize.coreml as optimize
import numpy as np
import pytest
from coremltools.converters.mil import Builder as mb

from support.programs import convert, editing, floats, operation_of, save, sub_byte
from vpack.errors import PackageError
from vpack.runtime import open_package

SHAPE = (12, 20)


def codes(kind, shape=SHAPE):
    bits = int(kind[-1])
    low = -(2 ** (bits - 1)) if kind.startswith("int") else 0
    values = np.random.default_rng(bits).integers(low, low + 2**bits, shape)
    values.flat[:2] = (low, low + 2**bits - 1)[: values.size]
    return sub_byte(values, kind)


def check(folder, weight, width=SHAPE[1]):
    identity = np.eye(width, dtype=np.float32)
    model = convert(lambda x: mb.linear(x=x, weight=weight(), name="y"), [identity])
    model.save(str(folder / "model.mlpackage"))
    dense = optimize.get_weights_metadata(optimize.decompress_weights(model), weight_threshold=0)
    (expected,) = [entry.val for entry in dense.values() if entry.val.ndim == 2]
    program = open_package(folder / "model.mlpackage", "portable")
    np.testing.assert_array_equal(program.constant("w"), expected, strict=True)
    np.testing.assert_array_equal(program.function().run({"x": identity})["y"], expected.T)


@pytest.mark.parametrize("kind", ["int4", "uint4", "int8", "uint8"])
@pytest.mark.parametrize(
    ("blocks", "offset"), [((1, 1), "codes"), ((12, 1), None), ((3, 4), "codes"), ((12, 5), "float")]
)
def test_blocks_with_scales_and_offsets(tmp_path, kind, blocks, offset):
    offsets = {"codes": codes(kind, blocks), "float": floats(*blocks, seed=1), None: None}[offset]
    check(
        tmp_path,
        lambda: mb.constexpr_blockwise_shift_scale(data=codes(kind), scale=floats(*blocks), offset=offsets, name="w"),
    )


@pytest.mark.parametrize(("axis", "scales", "offsets"), [(0, (), ()), (0, (12,), ()), (1, (20,), (20,))])
def test_integers_as_stored_before_ios_18(tmp_path, axis, scales, offsets):
    parts = {"quantized_data": codes("int8"), "scale": floats(*scales), "zero_point": np.full(offsets, 3, np.int8)}
    check(tmp_path, lambda: mb.constexpr_affine_dequantize(**parts, axis=axis, name="w"))


@pytest.mark.parametrize("bits", [1, 2, 3, 4, 6, 8])
@pytest.mark.parametrize(("shape", "groups"), [(SHAPE, (1, 1)), (SHAPE, (3, 2)), ((7, 3), (7, 1)), ((1, 3), (1, 1))])
def test_palettes(tmp_path, bits, shape, groups):
    indices, lut = codes(f"uint{bits}", shape), floats(*groups, 2**bits, 1)
    check(tmp_path, lambda: mb.constexpr_lut_to_dense(indices=indices, lut=lut, name="w"), shape[1])


@pytest.mark.parametrize(("axis", "width"), [(0, 20), (1, 40)])
def test_a_palette_of_vectors(tmp_path, axis, width):
    lut = floats(1, 1, 16, 2)
    check(
        tmp_path, lambda: mb.constexpr_lut_to_dense(indices=codes("uint4"), lut=lut, vector_axis=axis, name="w"), width
    )


def test_a_palette_with_scales(tmp_path):
    def weight():
        dense = mb.constexpr_lut_to_dense(indices=codes("uint6"), lut=floats(1, 1, 64, 1))
        return mb.constexpr_blockwise_shift_scale(data=dense, scale=floats(12, 2), name="w")

    check(tmp_path, weight)


def test_a_quantized_palette(tmp_path):
    def weight():
        lut = mb.constexpr_blockwise_shift_scale(data=codes("int8", (2, 1, 16, 1)), scale=floats(2, 1, 1, 1))
        return mb.constexpr_lut_to_dense(indices=codes("uint4"), lut=lut, name="w")

    check(tmp_path, weight)


def test_scales_that_do_not_divide_the_weight_are_refused(scratch):
    with editing(scratch) as model:
        scale = operation_of(model, "constexpr_blockwise_shift_scale").inputs["scale"].arguments[0].value
        rows, columns = scale.type.tensorType.dimensions
        rows.constant.size, columns.constant.size = 32, 3
    with pytest.raises(PackageError, match=r"does not divide into \[32, 3\] blocks"):
        open_package(scratch, "portable").function()


def test_an_endless_chain_of_decodings_is_refused(tmp_path):
    def body(x):
        weight = floats(*SHAPE)
        for _ in range(6):
            weight = mb.constexpr_blockwise_shift_scale(data=weight, scale=floats(1, 1))
        return mb.linear(x=x, weight=weight)

    with pytest.raises(PackageError, match="chain of more than"):
        open_package(save(tmp_path, body, floats(1, 20)), "portable").function()


def test_a_few_bytes_cannot_ask_for_any_amount_of_memory(scratch):
    with editing(scratch) as model:
        decoding = operation_of(model, "constexpr_blockwise_shift_scale")
        decoding.outputs[0].type.tensorType.dimensions[0].constant.size = 2**24
    with pytest.raises(PackageError, match="too many for a package"):
        open_package(scratch, "portable").function()
