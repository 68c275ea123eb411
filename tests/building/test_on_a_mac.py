"""The real compiler and Core ML."""

import pytest

import vpack
from support import tiny

pytestmark = [pytest.mark.macos]


@pytest.mark.parametrize("merge", [False, True])
def test_core_ml_replays_the_probes_on_what_xcode_compiled(tiny_source, tmp_path, merge):
    built = tiny.build(tiny_source, tmp_path / "out", graphs="stateless,kv,rank,batch", merge=merge, no_compile=True)
    compiled = vpack.compile(built.output, require_compiled=True)
    for result, suffix in ((built, ".mlpackage"), (compiled, ".mlmodelc")):
        gate = result.report.gates[-1]
        assert (gate.name, gate.runtime, gate.passed) == ("native", "native", True)
        assert all(name.endswith(suffix) for name in gate.packages)
    assert vpack.verify(built.output, "native").passed
