"""The operations that the portable runtime has, by name."""

from vpack.backends.coreml.interpreter.kernels import KERNELS

__all__ = ["KERNELS"]
