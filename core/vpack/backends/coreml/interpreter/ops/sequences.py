"""Convolution and recurrence, for models that are not transformers."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vpack.backends.coreml.interpreter.kernels import Ints, check_size, operation
from vpack.backends.coreml.interpreter.ops.elementwise import sigmoid
from vpack.backends.coreml.interpreter.ops.products import linear
from vpack.types import Array

_PAD_MODES = {"reflect": "reflect", "replicate": "edge"}


@operation()
def pad(x: Array, pad: Array, mode: str = "constant", constant_val: Array | float = 0.0) -> Array:
    """`pad` has a pair for each of the last axes."""
    widths = [(0, 0)] * (x.ndim - len(pad) // 2) + [(before, after) for before, after in pad.reshape(-1, 2).tolist()]
    check_size(size + sum(pair) for size, pair in zip(x.shape, widths, strict=True))
    if mode != "constant" and mode not in _PAD_MODES:
        raise ValueError(f"unknown mode {mode!r}")
    options = {"constant_values": constant_val} if mode == "constant" else {"mode": _PAD_MODES[mode]}
    padded: Array = np.pad(x, widths, **options)
    return padded


_pad = pad  # inside `conv`, a parameter has this name


@operation(multiply_adds=lambda result, x, weight, *_: result.size * weight[0].size)
def conv(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    strides: Ints | None = None,
    pad_type: str = "valid",
    pad: Ints | None = None,
    dilations: Ints | None = None,
    groups: int = 1,
) -> Array:
    """x is [B, in, T], and weight [out, in / groups, width]."""
    if x.ndim != 3 or weight.ndim != 3 or pad_type not in ("valid", "custom"):
        raise ValueError("the portable runtime convolves along one axis only, with no padding or a stated one")
    (stride,), (dilation,) = strides or (1,), dilations or (1,)
    x = _pad(x, np.array(pad)) if pad_type == "custom" and pad else x
    windows = sliding_window_view(x, (weight.shape[2] - 1) * dilation + 1, axis=2)[:, :, ::stride, ::dilation]
    grouped = windows.reshape(len(x), groups, -1, *windows.shape[2:])
    result = np.einsum("bgitk,goik->bgot", grouped, weight.reshape(groups, -1, *weight.shape[1:]), optimize=True)
    result = result.reshape(len(x), len(weight), -1)
    return np.asarray(result if bias is None else result + bias[:, None])


def _lstm_work(result: object, x: Array, h: Array, c: Array, weight_ih: Array, weight_hh: Array, *_: object) -> int:
    return int(x.shape[0] * x.shape[1] * (weight_ih.size + weight_hh.size))


@operation(multiply_adds=_lstm_work)
def lstm(
    x: Array,
    initial_h: Array,
    initial_c: Array,
    weight_ih: Array,
    weight_hh: Array,
    bias: Array | None = None,
    peephole: Array | None = None,
    weight_ih_back: Array | None = None,
    weight_hh_back: Array | None = None,
    bias_back: Array | None = None,
    peephole_back: Array | None = None,
    direction: str = "forward",
    output_sequence: bool = False,
    recurrent_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    activation: str = "tanh",
    clip: Array | None = None,
) -> list[Array]:
    """x is [T, B, in]. The gates are in the order input, forget, output, cell."""
    kinds = (direction, recurrent_activation, cell_activation, activation)
    if kinds != ("forward", "sigmoid", "tanh", "tanh") or peephole is not None or clip is not None:
        raise ValueError("the portable runtime runs only a plain forward LSTM, as torch's")
    hidden, cell, states = initial_h, initial_c, []
    for projected in linear(x, weight_ih, bias):
        input_gate, forget_gate, output_gate, cell_gate = np.split(projected + linear(hidden, weight_hh), 4, axis=-1)
        cell = sigmoid(forget_gate) * cell + sigmoid(input_gate) * np.tanh(cell_gate)
        states.append(hidden := sigmoid(output_gate) * np.tanh(cell))
    return [np.stack(states if output_sequence else states[-1:]), hidden, cell]
