"""The operations of the portable runtime, one NumPy function each. Importing this registers them in `KERNELS`."""

from vpack.backends.coreml.interpreter.ops import (
    compressed,
    elementwise,
    indexing,
    layout,
    products,
    reductions,
    sequences,
)

__all__ = ["compressed", "elementwise", "indexing", "layout", "products", "reductions", "sequences"]
