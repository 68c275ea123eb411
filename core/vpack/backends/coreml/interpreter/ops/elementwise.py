import math
from collections.abc import Callable

import numpy as np

from vpack.backends.coreml.interpreter.kernels import KERNELS, Kernel, operation
from vpack.types import Array

# erf(x) = tanh(x * P(x * x)): a minimax fit on [0, 4], highest power first. Past 4, erf is 1 in FP32.
_ERF = (1.58963256e-07, -5.98574062e-06, 8.97128728e-05, -0.000625720275, -0.00018438295, 0.102765481, 1.12837971)
_CASTS = {
    "bool": np.bool_,
    "fp16": np.float16,
    "fp32": np.float32,
    "int8": np.int8,
    "int16": np.int16,
    "int32": np.int32,
    "uint8": np.uint8,
    "uint16": np.uint16,
}


def _unary(ufunc: Callable[[Array], Array]) -> Kernel:
    return Kernel(lambda x: ufunc(x))


def _binary(ufunc: Callable[[Array, Array], Array]) -> Kernel:
    def run(x: Array, y: Array) -> Array:
        if x.dtype != y.dtype:
            raise ValueError(f"x is {x.dtype}, but y is {y.dtype}")
        return ufunc(x, y)

    return Kernel(run)


def _dividing(ufunc: Callable[[Array, Array], Array]) -> Kernel:
    def run(x: Array, y: Array) -> Array:
        if y.dtype.kind != "f" and not y.all():
            raise ValueError("an integer is divided by zero")
        return ufunc(x, y)

    return _binary(run)


KERNELS.update(
    abs=_unary(np.abs),
    cos=_unary(np.cos),
    exp=_unary(np.exp),
    floor=_unary(np.floor),
    logical_not=_unary(np.logical_not),
    sin=_unary(np.sin),
    sqrt=_unary(np.sqrt),
    square=_unary(np.square),
    tanh=_unary(np.tanh),
    add=_binary(np.add),
    equal=_binary(np.equal),
    greater=_binary(np.greater),
    greater_equal=_binary(np.greater_equal),
    less=_binary(np.less),
    less_equal=_binary(np.less_equal),
    logical_and=_binary(np.logical_and),
    logical_or=_binary(np.logical_or),
    logical_xor=_binary(np.logical_xor),
    maximum=_binary(np.maximum),
    minimum=_binary(np.minimum),
    mul=_binary(np.multiply),
    not_equal=_binary(np.not_equal),
    pow=_binary(lambda x, y: np.square(x) if y.ndim == 0 and y.item() == 2 else np.power(x, y)),
    sub=_binary(np.subtract),
    floor_div=_dividing(np.floor_divide),
    mod=_dividing(np.mod),
    real_div=_dividing(lambda x, y: np.divide(x, y).astype(x.dtype, copy=False)),
)


@operation()
def identity(x: Array) -> Array:
    return x


@operation()
def cast(x: Array, dtype: str) -> Array:
    if dtype not in _CASTS:
        raise ValueError(f"there is no type {dtype!r} to cast to")
    return x.astype(_CASTS[dtype], copy=False)


@operation()
def select(cond: Array, a: Array, b: Array) -> Array:
    return np.where(cond, a, b)


@operation()
def clip(x: Array, alpha: Array, beta: Array) -> Array:
    return np.minimum(np.maximum(x, alpha), beta)


def _plus(x: Array, epsilon: Array | float) -> Array:
    return np.add(x, epsilon, dtype=x.dtype)


@operation()
def log(x: Array, epsilon: Array | float = 1e-45) -> Array:
    return np.log(_plus(x, epsilon))


@operation()
def rsqrt(x: Array, epsilon: Array | float = 1e-12) -> Array:
    return np.reciprocal(np.sqrt(_plus(x, epsilon)))


@operation()
def inverse(x: Array, epsilon: Array | float = 1e-4) -> Array:
    return np.reciprocal(_plus(x, epsilon))


@operation()
def relu(x: Array) -> Array:
    return np.maximum(x, 0)


@operation()
def sigmoid(x: Array) -> Array:
    denominator = _one_plus_exp_of_minus(x)
    return np.reciprocal(denominator, out=denominator)


@operation()
def silu(x: Array) -> Array:
    denominator = _one_plus_exp_of_minus(x)
    return np.divide(x, denominator, out=denominator)


def _one_plus_exp_of_minus(x: Array) -> Array:
    result = np.asarray(-x)
    np.exp(result, out=result)
    result += 1
    return result


@operation()
def erf(x: Array) -> Array:
    clipped = np.clip(x.astype(np.float32, copy=False), -4, 4)
    squared = clipped * clipped
    series = squared * _ERF[0]
    for coefficient in _ERF[1:-1]:
        series += coefficient
        series *= squared
    series += _ERF[-1]
    series *= clipped
    return np.asarray(np.tanh(series), x.dtype)


@operation()
def gelu(x: Array, mode: str = "EXACT") -> Array:
    if mode == "SIGMOID_APPROXIMATION":
        return np.multiply(x, sigmoid(1.702 * x))
    if mode == "TANH_APPROXIMATION":
        result = np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))
    elif mode == "EXACT":
        result = erf(x * math.sqrt(0.5))
    else:
        raise ValueError(f"there is no mode {mode!r}")
    result += 1
    result *= 0.5
    result *= x
    return np.asarray(result)


@operation()
def leaky_relu(x: Array, alpha: Array) -> Array:
    return np.where(x < 0, x * alpha, x)


@operation()
def softplus(x: Array) -> Array:
    return np.asarray(np.logaddexp(x, x.dtype.type(0)))
