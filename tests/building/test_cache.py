import json
import os
import shutil
import subprocess
import sys

import pytest

import vpack
from support import tiny
from support.cli import invoke
from vpack.building import convert, release_cache
from vpack.building.cache import Cache
from vpack.config.settings import make_settings
from vpack.io.hashes import hash_file
from vpack.plugins.discovery import find_language


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VPACK_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def build(plugin, tiny_source, tmp_path):
    def build(**options):
        return vpack.build("xx", **{"source": tiny_source, "graphs": "stateless", "force": True} | options, output=out)

    out = tmp_path / "out"
    return build


@pytest.fixture
def conversions(monkeypatch):
    """Grows by one for each worker that is started to convert."""
    started, usual = [], convert.in_background
    monkeypatch.setattr(convert, "in_background", lambda task: started.append(task) or usual(task))
    return started


def put(store, key, size=1000):
    def fill(folder):
        folder.mkdir()
        (folder / "data").write_bytes(bytes(size))

    store.put("graphs", key, fill, {})


@pytest.mark.slow
def test_an_unchanged_rebuild_of_a_moved_source_imports_nothing_heavy(build, tiny_source, tmp_path):
    first = build()
    moved = shutil.copytree(tiny_source, tmp_path / "moved")
    (moved / ".DS_Store").touch()
    arguments = ["build", "--lang", "XX", "--source", "moved", "--graphs", "stateless", "--json"]
    command = [sys.executable, "-X", "importtime", "-m", "vpack", *arguments]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "pydantic" in imported
    assert not imported & {"numpy", "torch", "coremltools"}
    assert (first.report.from_cache, json.loads(result.stdout)["from_cache"]) == (False, True)
    assert vpack.Release.open(tmp_path / "dist/xx").manifest == first.manifest
    assert vpack.verify(tmp_path / "dist/xx").passed


@pytest.mark.slow
def test_new_texts_names_or_weights_convert_nothing(cache, build, plugin, conversions, tmp_path):
    first = build()
    assert len(conversions) == 1
    (plugin / "prompt.txt").write_text("a dog")
    second = build()
    assert "a dog" in (second.output / "TinyFixtures.json").read_text()
    third = build(resource_names={"stateless": "Renamed"}, model_version="7")
    assert third.manifest.files_under("Resources/Renamed.mlpackage") == first.manifest.files_under(
        first.manifest.graphs["stateless"].path
    )
    assert len(conversions) == 1
    assert not build(source=tiny.write_model(tmp_path / "other", seed=1)).report.from_cache
    assert len(conversions) == 1


@pytest.mark.slow
def test_damaged_entries_of_both_levels_are_rebuilt(cache, build, conversions):
    first = build()
    for path in (*cache.glob("*/*/content/program"), *cache.rglob("weight.bin")):
        path.write_bytes(path.read_bytes()[:-1] + b"\x7f")
    second = build()
    assert (second.report.from_cache, len(conversions), second.manifest) == (False, 2, first.manifest)
    assert build().report.from_cache
    assert not build(no_cache=True).report.from_cache
    assert len(conversions) == 3


@pytest.mark.slow
def test_a_cache_that_cannot_be_written_only_costs_time(cache, build):
    cache.write_text("a file, not a folder")
    assert vpack.verify(build().output).passed


class TestWhatMisses:
    """With a stand-in for the release, so that each case costs no build."""

    @pytest.fixture(autouse=True)
    def _stored(self, plugin, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        for name in ("v1/weights", "v1/config", "tokenizer", "reference/logits", "text.txt", "cases", "release/data"):
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(name)
        (tmp_path / "latest").symlink_to("v1")
        self.root = tmp_path
        self.releases().store(tmp_path / "release", {path: hash_file(path) for path in tmp_path.glob("v1/*")})
        assert self.hits()

    def releases(self, **changes):
        paths = {"source": "latest", "tokenizer": "tokenizer", "reference": "reference", "cases": "cases"}
        settings = make_settings({"lang": "xx", "calibration": "text.txt", **paths, **changes})
        return release_cache.ReleaseCache(Cache(self.root / "cache", 10**6), settings, find_language("xx"))

    def hits(self, **changes):
        (self.root / "restored").mkdir(exist_ok=True)
        return self.releases(**changes).restore(self.root / "restored")

    @pytest.mark.parametrize("name", ["v1/weights", "v1/new", "tokenizer", "reference/logits", "text.txt", "cases"])
    def test_a_changed_input_with_its_old_size(self, name):
        (self.root / name).write_text(name.upper())
        assert not self.hits()

    @pytest.mark.parametrize(
        "change",
        [
            {"recipe": "int4-b32"},
            {"overrides": {"*": "pal6"}},
            {"graphs": "rank"},
            {"merge": True},
            {"context_length": 32},
            {"max_size": "1MB"},
            {"max_memory": "1MB"},
            {"limits": {"mean_kl": 0.5}},
            {"model_version": "2"},
            {"resource_names": {"kv": "A"}},
            {"source_sha256": "0" * 64},
            {"reference": None},
        ],
        ids=lambda change: next(iter(change)),
    )
    def test_a_changed_setting(self, change):
        assert not self.hits(**change)

    def test_a_link_that_now_leads_to_other_weights(self):
        (shutil.copytree(self.root / "v1", self.root / "v2") / "weights").write_text("newer")
        (self.root / "latest").unlink()
        (self.root / "latest").symlink_to("v2")
        assert not self.hits()

    def test_a_changed_file_behind_a_link_to_a_folder(self):
        (self.root / "reference/more").symlink_to("../release")
        (self.root / "reference/circle").symlink_to(".")
        self.releases().store(self.root / "release", {path: hash_file(path) for path in self.root.glob("v1/*")})
        assert self.hits()
        (self.root / "release/data").write_text("other")
        assert not self.hits()

    def test_an_extra_file_in_a_bundle_one_folder_down(self):
        (bundle := self.root / "v1/inference").mkdir()
        (bundle / "manifest.json").write_text("{}")
        self.releases().store(self.root / "release", {path: hash_file(path) for path in bundle.iterdir()})
        assert self.hits()
        (bundle / "extra").touch()
        assert not self.hits()

    def test_another_library_version(self, monkeypatch):
        monkeypatch.setattr("vpack.building.cache.version", lambda name: "0")
        assert not self.hits()

    @pytest.mark.parametrize("damage", [{"notes": {"read": {}}}, {"files": {}}, {"format_version": 2}, {"notes": 1}])
    def test_a_damaged_manifest(self, damage):
        (path,) = self.root.glob("cache/*/*/manifest.json")
        path.write_text(json.dumps(json.loads(path.read_text()) | damage))
        assert not self.hits()

    def test_but_not_an_output_beside_the_checkpoint(self):
        for name in ("v1/out", "v1/.out.vpack-stage-a"):
            (self.root / name).mkdir()
        assert self.hits(output="v1/out", force=True)


def test_the_least_recently_used_entry_goes_first_and_a_huge_one_is_not_kept(tmp_path):
    store = Cache(tmp_path / "cache", 3000)
    for age, key in enumerate("ab"):
        put(store, key)
        os.utime(next(store.find("graphs", key)).folder, (age, age))
    assert next(store.find("graphs", "a")).copy_to(tmp_path / "copy")
    put(store, "c")
    put(store, "huge", 3001)
    assert [entry.folder.name for entry in store.find("graphs", "")] == ["a", "c"]
    assert store.info().bytes <= 3000


def test_a_copy_does_not_take_the_modes_of_the_cache(tmp_path):
    put(store := Cache(tmp_path / "cache", 3000), "a")
    (entry,) = store.find("graphs", "a")
    (entry.folder / "content").chmod(0o700)
    (tmp_path / "copy").mkdir()
    assert entry.copy_to(tmp_path / "copy")
    assert (tmp_path / "copy").stat().st_mode == store.root.stat().st_mode


def test_clear_removes_entries_and_leftovers_and_nothing_else(cache, monkeypatch):
    put(Cache.from_environment(), "a")
    (cache / "vpack-graphs/.b.vpack-stage-x/new").mkdir(parents=True)
    (cache / "mine.txt").write_text("mine")
    assert json.loads(invoke("cache", "info", "--json").stdout)["entries"] == {"graphs": 1, "releases": 0}
    assert invoke("cache", "clear").exit_code == 0
    assert sorted(path.name for path in cache.rglob("*")) == ["mine.txt", "vpack-graphs"]
    monkeypatch.setenv("VPACK_CACHE_SIZE", "lots")
    assert "VPACK_CACHE_SIZE: 'lots' is not a size" in invoke("cache", "info").stderr
