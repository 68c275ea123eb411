"""zh-v2 and ja-v6: their sources, the kana index, and what a build with no flags writes."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import vpack
from support.cli import invoke
from support.grammar import LINES
from support.vimeml import CURRENT, TEXTS, VOCAB_SIZE, edit, read, write
from vpack.building.job import BuildJob
from vpack.building.planning import plan_build
from vpack.config.settings import make_settings
from vpack.messages import silent
from vpack_ja_v2.kana_index import RESOURCE


def load(language, path, **assets):
    return vpack.load_language(language).load_bundle(replace(vpack.Source(path), assets=assets))


@pytest.mark.parametrize("line", CURRENT)
def test_every_kind_of_source_gives_the_line(copy_of, line, tmp_path):
    model = copy_of(line)
    flat = shutil.copytree(model.bundle, tmp_path / "flat/20m")
    nested = shutil.copytree(model.bundle, tmp_path / "nested/20m/inference").parent
    exported = vpack.export(model.language, model.bundle, tmp_path / "exported").output
    version = load(model.language, model.checkpoint).provenance.version
    assert re.fullmatch(rf"{line}-step1234-[0-9a-f]{{8}}", version)
    for path in (model.checkpoint, model.bundle, flat, flat.parent, nested, nested.parent, exported):
        source = vpack.Source(path, reference=model.reference)
        bundle = vpack.load_language(model.language).load_bundle(source)
        assert (bundle.provenance.version, bundle.default_graphs) == (version, ("batch",))
        assert bundle.rules.reading_prompt.lm_weight == 1.6
        assert bundle.reference


@pytest.mark.parametrize(("line", "wrong"), [("ja-v6", "zh"), ("zh-v2", "ja")])
def test_the_other_language_refuses_it_with_the_right_one(current, line, wrong, tmp_path):
    model = current[line]
    for path in (model.checkpoint, model.bundle, vpack.export(model.language, model.bundle, tmp_path / "own").output):
        with pytest.raises(vpack.InputError, match=f"build it with --lang {model.language}$"):
            load(wrong, path)


@pytest.mark.parametrize(("line", "name"), [("ja-v6", "vimeml-ja-v7-20m"), ("zh-v2", "vimeml-zh-v3-20m")])
def test_a_line_that_is_not_known_is_named(copy_of, line, name):
    model = copy_of(line)
    edit(model.checkpoint, lambda saved: saved.update(release_name=name))
    with pytest.raises(vpack.InputError, match=name):
        load(model.language, model.checkpoint)


def test_a_bundle_with_no_release_name_is_zh_v1(copy_of):
    model = copy_of("zh")
    edit(model.bundle / "manifest.json", lambda manifest: manifest.pop("release_name"))
    bundle = load("zh", model.bundle)
    assert bundle.provenance.details["release_name"] == "vimeml-tiny-zh-v1"
    assert (bundle.default_graphs, bundle.rules.reading_prompt) == (("stateless", "kv"), None)


@pytest.mark.parametrize("place", ["kana-index.json", "bundle/Kana-Index.json", RESOURCE])
def test_the_index_is_found_beside_the_model_however_it_was_saved(copy_of, place, monkeypatch):
    model = copy_of("ja-v6")
    clean = (index := model.root / "kana-index.json").read_bytes()
    index.unlink()
    (model.root / place).write_bytes(b"\xef\xbb\xbf" + clean.replace(b"\n", b"\r\n"))
    monkeypatch.chdir(model.bundle)
    assert load("ja", model.bundle).resources == load("ja", Path()).resources == {RESOURCE: clean}


@pytest.mark.parametrize("place", ["download/20m", "download", "."])
def test_the_index_is_found_beside_a_downloaded_release(current, place, tmp_path):
    shutil.copytree(current["ja-v6"].bundle, tmp_path / "download/20m/inference")
    shutil.copy(current["ja-v6"].root / "kana-index.json", tmp_path / place)
    assert list(load("ja", tmp_path / "download").resources) == [RESOURCE]


@pytest.mark.parametrize("line", CURRENT)
def test_a_training_checkpoint_is_named(copy_of, line):
    model = copy_of(line)
    edit(model.checkpoint, lambda saved: [saved.pop(key) for key in ("release_name", "deployment_only")])
    with pytest.raises(vpack.InputError, match="a training checkpoint; export its deployment checkpoint"):
        load(model.language, model.checkpoint)


def test_two_indexes_that_differ_need_a_choice(copy_of):
    model = copy_of("ja-v6")
    write(model.root / RESOURCE, read(model.root / "kana-index.json") | {"readings": 1})
    with pytest.raises(vpack.InputError, match="differs from"):
        load("ja", model.bundle)
    assert b'"readings"' in load("ja", model.bundle, kana_index=model.root / RESOURCE).resources[RESOURCE]


def shifted(index):
    """As if made for another tokenizer, without saying so."""
    del index["metadata"]
    index["by_reading"] = dict(zip(index["by_reading"], reversed(index["by_reading"].values()), strict=True))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda index: index.update(format="other"), "format"),
        (lambda index: index.update(by_reading={}), "by_reading is empty"),
        (lambda index: index.update(max_len=1), "max_len is 1"),
        (lambda index: index["metadata"].update(tokenizer_sha256="0" * 64), "tokenizer_sha256"),
        (lambda index: index["metadata"].update(vocab_size=12288), "vocab_size"),
        *(
            (lambda index, ids=ids: index["by_reading"].update(あ=ids), "'あ'")
            for ids in ([7], [263], [1248], ["1"], 9)
        ),
        (shifted, "but is listed under"),
    ],
)
def test_an_index_that_does_not_suit_the_tokenizer_is_refused(copy_of, change, message):
    model = copy_of("ja-v6")
    edit(model.root / "kana-index.json", change)
    with pytest.raises(vpack.InputError, match=rf"kana-index\.json: .*{message}.*--asset kana_index=FILE"):
        load("ja", model.bundle)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["index.json"], "write NAME=FILE"),
        (["kana_index="], "--asset kana_index: is empty"),
        (["kana_index=nowhere"], "nowhere: no such file"),
        (["kana_index=a", "kana_index=b"], "given twice"),
        (["kana index=a"], "not an asset's name"),
        ([f"kana-index={__file__}"], "did you mean 'kana_index'"),
    ],
)
def test_a_wrong_asset_flag(current, tmp_path, given, message):
    flags = [word for item in given for word in ("--asset", item)]
    result = invoke("build", "--lang", "ja", "--source", current["ja-v6"].bundle, "--output", tmp_path / "out", *flags)
    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.parametrize("language", ["ja", "zh"])
def test_calibration_has_none_of_the_gates_readings(language):
    readings = [pool.reading for pool in TEXTS[language].scoring]
    assert all(readings)
    assert TEXTS[language].calibration_readings
    assert set(readings).isdisjoint(TEXTS[language].calibration_readings)


def planned(model, **options):
    settings = make_settings({"lang": model.language, "source": model.bundle, "no_cache": True, **options})
    return plan_build(BuildJob(settings, silent, vpack.load_language(model.language)))


def test_a_model_without_the_index_is_refused(copy_of, small_client, tmp_path):
    model = copy_of("ja-v6")
    index = (model.root / "kana-index.json").rename(tmp_path / "index.json")
    with small_client():
        result = invoke("build", "--lang", "ja", "--source", model.bundle, "--output", tmp_path / "out")
        assert (result.exit_code, (tmp_path / "out").exists()) == (2, False)
        assert re.search(f"Vime needs {RESOURCE} .*--asset kana_index=FILE", result.stderr)
        assert list(planned(model, asset={"kana_index": index}).bundle.resources) == [RESOURCE]


@pytest.mark.parametrize("line", CURRENT)
def test_a_shape_that_the_client_cannot_run_is_refused(current, small_client, line):
    with pytest.raises(vpack.InputError, match=r"runs only vocab_size 12288 \(here 1248\), .*n_layers 9 \(here 2\)"):
        planned(current[line])
    with small_client():
        with pytest.raises(vpack.InputError, match="build with --context-length 128"):
            planned(current[line], context_length=100)
        assert planned(current[line], context_length=128).names.errors == ()


@pytest.mark.parametrize("options", [{"graphs": "rank"}, {"merge": True}, {"resource_names": {"manifest": "My.json"}}])
def test_another_app_needs_neither_the_index_nor_the_shape(copy_of, options):
    model = copy_of("ja-v6")
    (model.root / "kana-index.json").unlink()
    assert planned(model, **options).bundle.resources == {}


@pytest.mark.parametrize("line", [*CURRENT, "ja"])
def test_other_weights_at_the_same_step_get_another_version(copy_of, line):
    model = copy_of(line)
    before = load(model.language, model.checkpoint).provenance.version
    edit(model.checkpoint, lambda saved: saved["model"]["position_embedding.weight"].add_(1))
    assert load(model.language, model.checkpoint).provenance.version != before


@pytest.mark.parametrize("line", CURRENT)
def test_a_model_that_is_cut_and_trained_further_keeps_its_reading_prompt(current, tmp_path, line):
    (text := tmp_path / "text.txt").write_text("\n".join(LINES), encoding="utf-8")
    language, source = vpack.load_language(line[:2]), current[line].bundle
    done = vpack.train(language, text, tmp_path / "model", source=source, vocabulary=VOCAB_SIZE - 8, steps=1)
    before, after = (language.load_bundle(vpack.Source(path)) for path in (source, done.output))
    assert after.rules == before.rules
    assert after.rules.reading_prompt
    assert (after.config.vocab_size, after.default_graphs) == (VOCAB_SIZE - 8, ())
    assert "saw no readings" in done.notes[0]
