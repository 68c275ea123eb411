"""Whatever a build has read or could have read, a change to it gives a new build."""

import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

import vpack
from support import tiny, vimeml
from support.cli import run
from vpack.contrib.vime import family

pytestmark = pytest.mark.slow

ONE_FILE = """
from dataclasses import replace
from functools import cache
from pathlib import Path

import vpack
from support import tiny

HERE = Path(__file__).parent
read = lambda: (HERE / "data/prompt.txt").read_text()
{setup}

@vpack.hookimpl
def fixture_texts():
    return replace(tiny.TEXTS, prompts=(prompt(),))

@vpack.hookimpl
def resource_names(bundle, recipe):
    return vpack.standard_names("Tiny", bundle, recipe)
"""
READS_ITS_TOKENIZER = """
@vpack.hookimpl
def load_bundle(source):
    bundle = vpack.read_bundle(source.path)
    return replace(bundle, tokenizer=vpack.load_tokenizer(source.tokenizer))
"""


@pytest.fixture
def build(plugin, tiny_source, tmp_path):
    defaults = {"source": tiny_source, "graphs": "stateless", "force": True, "output": tmp_path / "dist/xx"}
    return lambda lang="xx", **options: vpack.build(lang, **defaults | options)


def is_cached(built):
    return built.report.from_cache


def fixtures(folder):
    return (folder / "TinyFixtures.json").read_text()


def test_a_file_put_beside_the_tokenizer(build, plugin, tiny_source, tmp_path):
    with (plugin / "__init__.py").open("a") as file:
        file.write(READS_ITS_TOKENIZER)
    tokenizer = shutil.copy(tiny_source / "tokenizer.model", tmp_path / "tokenizer.model")
    assert [is_cached(build(tokenizer=tokenizer)) for _ in range(2)] == [False, True]
    assert is_cached(build(tokenizer=tokenizer, output=tmp_path / "another")), "releases beside it do not count"
    for template in ("first", "other"):
        (tmp_path / "chat_template.jinja").write_text(template)
        built = build(tokenizer=tokenizer)
        assert template in next(built.output.rglob("tokenizer_config.json")).read_text()


def test_a_file_put_beside_a_checkpoint(build, tmp_path):
    checkpoint = vimeml.write_model(tmp_path / "model", "ja").checkpoint
    assert [is_cached(build("ja", source=checkpoint)) for _ in range(2)] == [False, True]
    moved = shutil.copytree(checkpoint.parent, tmp_path / "moved") / checkpoint.name
    assert is_cached(build("ja", source=moved))
    moved.with_name("anything.txt").touch()
    assert not is_cached(build("ja", source=moved))


@pytest.mark.parametrize("setup", ["prompt = read", "prompt = cache(read)", "text = read(); prompt = lambda: text"])
def test_the_data_of_a_plugin_that_is_one_file(build, plugin, tiny_source, tmp_path, setup):
    shutil.rmtree(plugin)
    plugin.with_suffix(".py").write_text(ONE_FILE.format(setup=setup))
    (data := plugin.with_name("data")).mkdir()
    (data / "prompt.txt").write_text("the cat")
    (native := plugin.with_name("read-by-native-code")).write_text("old")
    assert [is_cached(build()) for _ in range(2)] == [False, True]
    native.write_text("new")
    assert [is_cached(build()) for _ in range(2)] == [False, True]
    (data / "prompt.txt").write_text("blue hat")
    assert not is_cached(build())
    # This process may still hold the old text, and must not have stored that under the new hash.
    result = run(
        "build", "--lang", "xx", "--source", tiny_source, "--graphs", "stateless", "--output", tmp_path / "new"
    )
    assert (result.returncode, "blue hat" in fixtures(tmp_path / "new")) == (0, True)


def test_plugin_data_in_a_linked_folder(build, plugin, tmp_path):
    (tmp_path / "data").mkdir()
    (plugin / "linked").symlink_to(tmp_path / "data")
    (tmp_path / "data/read-by-native-code").write_text("old")
    assert [is_cached(build()) for _ in range(2)] == [False, True]
    (tmp_path / "data/read-by-native-code").write_text("new")
    assert not is_cached(build())


def test_plugin_code_that_changed_after_it_was_imported(build, plugin):
    build()
    (code := plugin / "__init__.py").write_text(code.read_text().replace('"Tiny"', '"Newer"'))
    build()
    del sys.modules[plugin.name]
    assert build().manifest.client_manifest == "NewerManifest.json"


@pytest.mark.parametrize("name", ["calibration", "cases", "prompt", "config"])
def test_an_input_that_is_edited_during_a_build_and_then_restored(build, plugin, tiny_source, tmp_path, name):
    source = shutil.copytree(tiny_source, tmp_path / "source")
    paths = {"calibration": tmp_path / "text.txt", "cases": tmp_path / "cases.jsonl"}
    paths["calibration"].write_text("\n".join(tiny.sentences(200, seed=1)))
    paths["cases"].write_text('{"id": "1", "context": "the", "candidates": [" cat", " dog"], "answers": [" cat"]}\n')
    path = (paths | {"prompt": plugin / "prompt.txt", "config": source / "config.json"})[name]
    options, original = {"source": source} | ({name: path} if name in paths else {}), path.read_text()

    def edit(step):
        if step.stage == ("Tracing and converting" if name == "config" else "Loading the model"):
            path.write_text(original.replace("cat", "hat") + " ")
        if step.stage == "Writing the fixtures":
            path.write_text(original)

    build(progress=edit, **options)
    assert [is_cached(build(**options)) for _ in range(2)] == [False, True]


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
