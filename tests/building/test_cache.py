import json
import os

import pytest

import vpack
from support import tiny
from support.cli import invoke
from vpack.backends.protocol import Converted
from vpack.building import convert
from vpack.building.cache import Cache

FUNCTION = Converted(b"a program", {"table": bytes(1000)})


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VPACK_CACHE_DIR", str(tmp_path / "cache"))
    return Cache.from_environment()


@pytest.fixture
def converts(conversions, tiny_source, tmp_path):
    """Builds, and says whether that converted anything."""

    def build(source=tiny_source, **options):
        conversions.clear()
        tiny.build(source, tmp_path / "out", graphs="stateless", force=True, **options)
        return bool(conversions)

    return build


def test_only_new_code_or_libraries_convert_a_known_shape_again(converts, tmp_path, monkeypatch):
    assert converts()
    assert not converts(tiny.write_model(tmp_path / "other", seed=1), recipe="fp32", model_version="7")
    assert converts(no_cache=True)
    monkeypatch.setattr("vpack.building.versions.version", lambda name: "0")
    assert converts()
    monkeypatch.setattr(convert, "own_code_hash", lambda: "edited")
    assert converts()


def test_a_cache_that_cannot_be_written_only_costs_time(cache, converts, tmp_path):
    cache.root.write_text("a file, not a folder")
    assert converts()
    assert vpack.verify(tmp_path / "out").passed


@pytest.mark.parametrize("name", ["program", "table", "manifest.json", "extra"])
@pytest.mark.parametrize("content", [b"{}", None], ids=["changed", "missing"])
def test_a_damaged_entry_is_a_miss_and_is_replaced(cache, name, content):
    cache.put("a", FUNCTION)
    path = cache.entries / "a" / name
    path.unlink() if path.exists() and content is None else path.write_bytes(content or b"")
    assert cache.get("a") is None
    cache.put("a", FUNCTION)
    assert cache.get("a") == FUNCTION


def test_the_least_recently_used_entry_goes_first_and_a_huge_one_is_not_kept(tmp_path):
    cache = Cache(tmp_path, 3000)
    for age, key in enumerate("ab"):
        cache.put(key, FUNCTION)
        os.utime(cache.entries / key, (age, age))
    assert cache.get("a")
    cache.put("c", FUNCTION)
    cache.put("huge", Converted(bytes(3001), {}))
    assert sorted(path.name for path in cache.entries.iterdir()) == ["a", "c"]


def test_clear_removes_entries_and_leftovers_and_nothing_else(cache, monkeypatch):
    cache.put("a", FUNCTION)
    (cache.entries / ".b.vpack-stage-x/new").mkdir(parents=True)
    (cache.root / "mine.txt").write_text("mine")
    assert json.loads(invoke("cache", "info", "--json").stdout)["entries"] == {"graphs": 1}
    assert invoke("cache", "clear").exit_code == 0
    assert sorted(path.name for path in cache.root.rglob("*")) == ["mine.txt", "vpack-graphs"]
    monkeypatch.setenv("VPACK_CACHE_SIZE", "lots")
    assert "VPACK_CACHE_SIZE: 'lots' is not a size" in invoke("cache", "info").stderr
