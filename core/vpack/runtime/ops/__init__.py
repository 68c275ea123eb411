"""The operations of the portable runtime: one NumPy function each."""

from vpack.runtime.ops import compressed, elementwise, indexing, layout, products, reductions
from vpack.runtime.ops.table import CONVERSIONS, KERNELS, Kernel

__all__ = [
    "CONVERSIONS",
    "KERNELS",
    "Kernel",
    "compressed",
    "elementwise",
    "indexing",
    "layout",
    "products",
    "reductions",
]
