import importlib
import sys

import pytest


def _written_by_tests():
    built_in = ("vpack_en", "vpack_ja_v2", "vpack_zh_v1")
    return [name for name in sys.modules if name.startswith("vpack_") and not name.startswith(built_in)]


@pytest.fixture(autouse=True)
def _own_plugins():
    """A test imports the plugin that it wrote, not a namesake: pytest has imported `vpack_ko` from examples/."""
    hidden = {name: sys.modules.pop(name) for name in _written_by_tests()}
    yield
    for name in _written_by_tests():
        del sys.modules[name]
    sys.modules.update(hidden)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lay out a distribution as pip would, in a folder that is on the path for this test only."""
    (site := tmp_path / "site").mkdir()
    monkeypatch.syspath_prepend(site)

    def install(source, entry="qq = vpack_qq"):
        (site / "vpack_qq.py").write_text(source, encoding="utf-8")
        (info := site / "vpack_qq-1.2.dist-info").mkdir()
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: vpack-qq\nVersion: 1.2\n")
        (info / "entry_points.txt").write_text(f"[vpack.languages]\n{entry}\n")
        importlib.invalidate_caches()
        return site

    return install
