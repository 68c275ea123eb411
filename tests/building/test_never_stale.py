"""A release is made of what its inputs are now, however a plugin reads them."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

import vpack
from support import tiny, vimeml
from vpack.contrib.vime import family

READS_FROM_ANYWHERE = """
import os, sqlite3, its_dependency

@vpack.hookimpl
def fixture_texts():
    [(stored,)] = sqlite3.connect("words.db").execute("select word from words")
    words = (os.environ["XX_WORD"], its_dependency.WORD, Path("word.txt").read_text(), stored)
    return replace(tiny.TEXTS, prompts=(" ".join(words),))
"""


@pytest.fixture
def build(plugin, tiny_source, tmp_path):
    defaults = {"source": tiny_source, "graphs": "stateless", "recipe": "fp32", "output": tmp_path / "dist/xx"}
    return lambda lang="xx", **options: vpack.build(lang, **defaults | options)


@pytest.mark.parametrize("changed", ["variable", "dependency", "relative file", "database"])
def test_whatever_a_plugin_reads_reaches_the_release(build, plugin, tmp_path, monkeypatch, changed):
    with (plugin / "__init__.py").open("a") as file:
        file.write(READS_FROM_ANYWHERE)

    def start_afresh(folder, words):
        """As a new process would, in another working directory."""
        folder.mkdir()
        monkeypatch.chdir(folder)
        monkeypatch.setenv("XX_WORD", words["variable"])
        Path("its_dependency.py").write_text(f"WORD = {words['dependency']!r}")
        monkeypatch.syspath_prepend(folder)
        Path("word.txt").write_text(words["relative file"])
        with closing(sqlite3.connect("words.db")) as database, database:
            database.execute("create table words as select ? as word", [words["database"]])
        for module in ("its_dependency", plugin.name):
            sys.modules.pop(module, None)

    words = {"variable": "the", "dependency": "red", "relative file": "cat", "database": "sat"}
    start_afresh(tmp_path / "first", words)
    build()
    start_afresh(tmp_path / "second", words := words | {changed: "dog"})
    with pytest.raises(vpack.InputError, match=r"not up to date: .* files \(TinyFixtures.json, probes.json\)"):
        build()
    fixtures = vpack.read_json(build(force=True).output / "TinyFixtures.json")
    assert [row["prompt"] for row in fixtures["greedy"]] == [" ".join(words.values())]


def test_a_checkpoint_that_is_overwritten_between_reading_and_hashing(build, tmp_path, monkeypatch):
    checkpoint, read = vimeml.write_model(tmp_path / "model", "zh").checkpoint, family.read_torch

    def read_then_overwrite(path):
        state = read(path)
        vimeml.edit(path, lambda saved: saved.update(step=saved["step"] + 1))
        return state

    monkeypatch.setattr(family, "read_torch", read_then_overwrite)
    for call in (lambda: build("zh", source=checkpoint), lambda: vpack.export("zh", checkpoint, tmp_path / "dist")):
        with pytest.raises(vpack.InputError, match=r"deployment\.pt: changed while vpack was reading it"):
            call()
    assert not (tmp_path / "dist").exists()


def test_a_file_that_native_code_read_before_it_was_hashed(tiny_source, tmp_path):
    (weights := tmp_path / "weights").write_text("old")

    class Plugin(tiny.Plugin):
        @vpack.hookimpl
        def load_bundle(self):
            subprocess.run(["sh", "-c", 'echo newer > "$0"', weights], check=True)
            return replace(vpack.read_bundle(tiny_source), files={weights: vpack.hash_file(weights)})

    with pytest.raises(vpack.InputError, match="weights: changed while"):
        tiny.build(weights, tmp_path / "out", Plugin())


def test_cases_that_change_during_an_evaluation(tiny_release, tmp_path):
    row = '{"id": "1", "context": "the", "candidates": [" cat", " dog"], "answers": [" cat"]}\n'
    (cases := tmp_path / "cases.jsonl").write_text(row)
    with pytest.raises(vpack.InputError, match="changed while"):
        vpack.evaluate(tiny_release, cases, progress=lambda _: cases.write_text(row.replace("cat", "rain")))
