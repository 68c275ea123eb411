import importlib
import sys

import pytest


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

    yield install
    for name in ("vpack_qq", "vpack_qq.texts"):
        sys.modules.pop(name, None)
