import pytest

import vpack
from support import tiny


@pytest.fixture
def write(tmp_path):
    def write(name, text, encoding="utf-8"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


@pytest.fixture(scope="session")
def english(english_release):
    return vpack.Release.open(english_release)


@pytest.fixture
def build(tiny_source, tmp_path):
    return lambda plugin=None, **keys: tiny.build(
        tiny_source, tmp_path / "out", plugin, graphs="rank", force=True, **keys
    )
