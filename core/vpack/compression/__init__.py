"""Compression: a format for each selected matrix, and the values to store in it."""

from vpack.compression.compress import compress
from vpack.compression.job import CalibrationRecord, Compression, CurvePoint, Job, Treatment

__all__ = ["CalibrationRecord", "Compression", "CurvePoint", "Job", "Treatment", "compress"]
