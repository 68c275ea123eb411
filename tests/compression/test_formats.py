"""Plain rounding and the stored forms, against coremltools and against brute force."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vpack.compression.formats import fitted, stored_bytes
from vpack.compression.grid import Importance, fit_grid
from vpack.compression.round_to_nearest import round_to_nearest
from vpack.errors import InputError
from vpack.types import Format, Recipe

FORMATS = ["int8-b32", "int4-channel", "pal3", "pal4-channel", "pal4-b64", "pal4-c1", "pal6-r8", "pal6-r16-c4"]


def weights(*shape, seed=0):
    return np.random.default_rng(seed).standard_t(5, shape).astype(np.float32) * np.float32(0.05)


@pytest.mark.parametrize("name", [*FORMATS, "fp32", "pal4-r2", "int4-b32-gptq", "pal6-r8-gptq", "auto"])
def test_a_recipe_keeps_its_name(name):
    assert Recipe.parse(f" {name.upper()} ").name == name


@pytest.mark.parametrize(
    "name", ["", "int8", "int6-b32", "int4-b0", "int4-r8", "pal5", "pal4-c2-r2", "pal4-channel-c2"]
)
def test_an_unknown_recipe_is_refused(name):
    with pytest.raises(InputError, match="unknown recipe"):
        Recipe.parse(name)


@pytest.mark.parametrize(("name", "bits", "block"), [("int8-b32", 8, 32), ("int8-channel", 8, 0), ("int4-b32", 4, 32)])
def test_integers_have_the_values_of_coremltools(name, bits, block):
    from coremltools.optimize._utils import compute_qparams

    weight = weights(1500, 96)
    weight[0, :32] = np.arange(32) / 2 + 111.5  # ties, at a scale of 1
    codes, scales, _ = compute_qparams(weight, bits, True, "LINEAR_SYMMETRIC", np.int8, [1, block])
    encoded = round_to_nearest(weight, Format.parse(name))
    assert np.array_equal(encoded.codes, codes)
    assert encoded.scales.tobytes() == scales.tobytes()


@pytest.mark.parametrize("name", FORMATS)
def test_coremltools_decodes_the_same_matrix(name):
    from coremltools import target
    from coremltools.converters.mil import Builder as mb

    from support.programs import sub_byte

    encoded, decoded = round_to_nearest(weights(32, 128), Format.parse(name)), []

    @mb.program(input_specs=[], opset_version=target.iOS18)
    def _():
        if encoded.palette is None:
            matrix = mb.constexpr_blockwise_shift_scale(
                data=sub_byte(encoded.codes, f"int{encoded.bits}"), scale=encoded.scales
            )
        else:
            palette = encoded.palette[..., None]
            if encoded.scales is not None:
                scaled = mb.constexpr_blockwise_shift_scale(data=palette, scale=encoded.scales[..., None, None])
                palette = scaled.op.materialized_val_inference()
            matrix = mb.constexpr_lut_to_dense(indices=sub_byte(encoded.codes, f"uint{encoded.bits}"), lut=palette)
        decoded.append(matrix.op.materialized_val_inference())
        return matrix

    assert np.array_equal(encoded.decode(), decoded[0])


@given(st.sampled_from(FORMATS), st.integers(1, 70), st.integers(1, 140))
def test_any_shape_takes_the_bytes_foreseen(name, rows, columns):
    stored = fitted(Format.parse(name), (rows, columns))
    encoded = round_to_nearest(weights(rows, columns), stored)
    assert encoded.nbytes == stored_bytes(stored, (rows, columns))
    assert encoded.decode().shape == (rows, columns)


@pytest.mark.parametrize("name", ["pal3", "pal4-channel", "pal6-r8", "pal4-r16-c4"])
def test_each_weight_gets_the_nearest_entry_of_its_own_palette(name):
    weight, stored = weights(32, 64), Format.parse(name)
    encoded = round_to_nearest(weight, stored)
    entries = encoded.palette * (1 if encoded.scales is None else encoded.scales[..., None])
    entries = entries.repeat(stored.rows or 32, axis=0).repeat(stored.columns or 64, axis=1)
    least = np.abs(entries - weight[..., None]).min(axis=2)
    np.testing.assert_allclose(np.abs(encoded.decode() - weight), least, atol=1e-7)


@pytest.mark.parametrize(("name", "optimum"), [("pal3", 0.03455), ("pal4", 0.009501), ("pal6", 0.000644)])
def test_palettes_reach_the_lloyd_max_error_on_normal_weights(name, optimum):
    weight = np.random.default_rng(0).standard_normal((512, 512), dtype=np.float32)
    assert np.mean((round_to_nearest(weight, Format.parse(name)).decode() - weight) ** 2) < 1.04 * optimum


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.filterwarnings("error")
def test_zero_constant_tiny_and_huge_weights_stay_finite_and_close(name):
    for value in (0.0, 0.25, -3e30, 1e-42):
        weight = np.full((16, 64), value, np.float32)
        np.testing.assert_allclose(round_to_nearest(weight, Format.parse(name)).decode(), weight, rtol=0.01, atol=1e-41)


@pytest.mark.parametrize("name", ["int4-channel", "pal4-channel"])
def test_a_grid_spends_its_levels_on_the_weights_that_matter(name):
    weight, columns = weights(8, 512), np.ones(512, np.float32)
    weight[:, :256] *= 2
    columns[:256] = 1e-6

    def error(importance):
        grid = fit_grid(weight, Format.parse(name), importance)
        levels = grid.units[..., None] * grid.levels
        return np.square(levels - weight[:, 256:, None]).min(axis=2).mean()

    assert error(Importance(np.ones(8, np.float32), columns)) < 0.7 * error(None)


def test_plain_rounding_loads_no_heavy_library():
    code = "import sys, vpack.compression; sys.exit(bool({'torch', 'coremltools'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
