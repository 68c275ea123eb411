"""Calibrated rounding and `auto`, judged by the KL divergence of a plain forward pass."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import vpack
from support import tiny
from vpack.compression import compress
from vpack.compression.gptq import HessianFactor, gptq_round
from vpack.compression.grid import fit_grid
from vpack.compression.sampling import sample_passages
from vpack.types import Format


def divergence(bundle, result):
    decoded = {name: each.decode() for name, each in result.encoded.items()}
    old, new = (vpack.Decoder(bundle.config, {**bundle.weights, **changed}) for changed in ({}, decoded))
    kl = []
    for ids in sample_passages(bundle, 16, 40, seed=1000):
        p, q = (vpack.log_softmax(decoder.sequence_logits([2, *ids])) for decoder in (old, new))
        kl.extend((np.exp(p) * (p - q)).sum(axis=1))
    return np.mean(kl)


def size(task, result):
    weights = task.bundle.weights
    return sum(result.encoded.get(name, weights[name]).nbytes for name in task.selected)


def correlated(width, seed):
    rng = np.random.default_rng(seed)
    rows = rng.standard_normal((400, width)) + rng.standard_normal((400, 6)) @ rng.standard_normal((6, width))
    return torch.from_numpy(rows.T @ rows).float()


def test_feedback_along_rows_is_optimal_brain_surgery():
    """After each column, the rest are solved for anew from the definition."""
    weight, curvature = np.random.default_rng(0).standard_normal((5, 80), dtype=np.float32), correlated(80, 1)
    grid, inputs = fit_grid(weight, Format.parse("int4-channel")), HessianFactor.of(curvature.clone(), 0)
    actual = grid.encode(gptq_round(weight, grid, HessianFactor.of(torch.ones(5), 0), inputs)).decode()
    damped = curvature.double().numpy() + 0.01 * float(curvature.diagonal().median()) * np.eye(80)
    expected, order = weight.astype(np.float64), np.argsort(-damped.diagonal())
    for at, column in enumerate(order):
        done, rest = order[:at], order[at:]
        shift = np.linalg.solve(damped[np.ix_(rest, rest)], damped[np.ix_(rest, done)] @ (weight - expected)[:, done].T)
        expected[:, column] = np.rint((weight[:, column] + shift[0]) / grid.units[:, 0]).clip(-8, 7) * grid.units[:, 0]
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_feedback_between_rows_lowers_the_loss_further():
    weight = np.random.default_rng(0).standard_normal((192, 80), dtype=np.float32)
    grid, outputs, inputs = fit_grid(weight, Format.parse("pal4-r8")), correlated(192, 2), correlated(80, 1)

    def loss(*curvatures):
        codes = gptq_round(weight, grid, *(HessianFactor.of(each.clone(), 0) for each in curvatures))
        error = grid.encode(codes).decode() - weight
        return np.trace(outputs.numpy() @ error @ inputs.numpy() @ error.T)

    assert loss(outputs, inputs) < 0.6 * loss(outputs.diagonal(), inputs)


@pytest.mark.parametrize(
    ("recipe", "model"),
    [
        ("int4-b32", {}),
        ("int8-channel", {"tie_embeddings": False, "norm": "layernorm", "gated_ffn": False, "qkv_bias": True}),
        ("pal4-r8", {"rotary": vpack.Rotary(), "fused_qkv": False, "n_kv_heads": 1, "windows": (8, None), "d_ff": 97}),
    ],
)
def test_calibration_beats_plain_rounding_at_the_same_size(job, recipe, model):
    task = job(f"{recipe}-gptq", model=model)
    plain, calibrated = compress(job(recipe, model=model)), compress(task)
    assert size(task, calibrated) == size(task, plain)
    assert not any(each.plain for each in calibrated.tensor_choices.values())
    assert divergence(task.bundle, calibrated) < 0.8 * divergence(task.bundle, plain)


def test_auto_beats_one_format_and_knows_about_how_well(job, bundle):
    uniform = compress(task := job("int4-b32-gptq"))
    result = compress(job("auto", budget=size(task, uniform), overhead=700))
    (chosen,) = (point for point in result.curve if point.chosen)
    assert 0.97 * size(task, uniform) < chosen.bytes - 700 == size(task, result) <= size(task, uniform)
    assert divergence(bundle, result) < divergence(bundle, uniform)
    assert 0.5 < chosen.estimated_kl / divergence(bundle, result) < 2
    losses = [point.estimated_kl for point in result.curve]
    assert losses == sorted(losses, reverse=True)


def test_auto_spends_nothing_on_a_matrix_that_has_no_effect_and_obeys_overrides(job):
    task = job("auto", {"blocks.1.attention.qkv.*": "fp32", "position*": "int8-b32"}, model={}, budget=130_000)
    task.bundle.weights["blocks.0.ffn.down.weight"][:] = 0
    result = compress(task)
    formats = {name.removesuffix(".weight"): each.format for name, each in result.tensor_choices.items()}
    assert (formats["blocks.0.ffn.up"], formats["blocks.1.ffn.up"][3]) in [("pal3", "6"), ("pal3", "8")]
    assert (formats["blocks.1.attention.qkv"], formats["position_embedding"]) == ("fp32", "int8-b32")
    assert size(task, result) <= 130_000


DIGEST = """
import hashlib, vpack
from vpack.compression import CompressionJob, compress

def digest(folder):
    bundle = vpack.load_source(vpack.Source.parse(folder))
    names = tuple(name for name, weight in bundle.weights.items() if weight.ndim == 2)
    result = compress(CompressionJob(bundle=bundle, recipe=vpack.Recipe.parse("auto"), selected=names, budget=200_000))
    return repr((result.curve, [hashlib.sha256(each.decode()).hexdigest() for each in result.encoded.values()]))
"""


@pytest.mark.full
def test_the_result_does_not_depend_on_threads_cores_or_hash_seed(tmp_path, monkeypatch):
    tiny.write_model(folder := tmp_path / "model", d_model=128, d_ff=256, n_layers=1)  # BLAS would use threads
    names = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "PYTHONHASHSEED")
    command = [sys.executable, "-c", f"{DIGEST}\nprint(digest({str(folder)!r}))"]
    elsewhere = subprocess.check_output(command, env=os.environ | dict.fromkeys(names, "3"), text=True)
    monkeypatch.setattr("vpack.parallel.worker_count", lambda: 1)
    exec(DIGEST, here := {})
    assert here["digest"](folder) == elsewhere.strip()
