import pytest

from support import tiny
from vpack.building import convert


@pytest.fixture(scope="session")
def stateless_release(tiny_source, tmp_path_factory):
    """The folder of the tiny INT8 release with one graph. Shared: copy it before changing it."""
    return tiny.build(tiny_source, tmp_path_factory.mktemp("stateless") / "release", graphs="stateless").output


@pytest.fixture
def conversions(tmp_path, monkeypatch):
    """Gives the test an empty cache of its own, and a list that grows whenever a build starts to convert."""
    monkeypatch.setenv("VPACK_CACHE_DIR", str(tmp_path / "cache"))
    started, usual = [], convert.in_background
    monkeypatch.setattr(convert, "in_background", lambda task: started.append(task) or usual(task))
    return started
