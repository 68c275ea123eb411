"""The conformance suite for plugins: what `vpack plugins check` runs, for a plugin's own tests."""

from vpack.testing.conformance import Conformance, HookCheck, check_plugin
from vpack.testing.generated import write_tiny_model

__all__ = ["Conformance", "HookCheck", "check_plugin", "write_tiny_model"]
