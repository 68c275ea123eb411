"""Where the gates' text comes from. All of it here is model-written."""

import io
import runpy
from dataclasses import replace
from pathlib import Path

import pytest
from sentencepiece import SentencePieceTrainer

import vpack
from support import tiny
from vpack.building.derived_texts import completed_texts
from vpack.building.job import BuildJob
from vpack.building.planning import plan_build
from vpack.compression.calibration import calibration_for
from vpack.compression.job import CompressionJob
from vpack.config.file import read_config
from vpack.config.settings import make_settings
from vpack.inference.encoder import TextEncoder
from vpack.messages import silent
from vpack.plugins.defaults import fixture_texts
from vpack.sources.held_out import read_held_out
from vpack.tokenizer.sentence_piece import SentencePiece, train_pieces

OWN, GIVEN = tiny.sentences(30, seed=20), tiny.sentences(30, seed=21)
KOREAN = [f"내일 아침 {hour}시에 역 앞에서 만나요." for hour in range(12)]
OLD = runpy.run_path(Path(__file__).parents[1] / "plugins/first_template_texts.txt")
SAMPLES = vpack.FixtureTexts(
    tokenization=OLD["TOKENIZATION"],
    scoring=tuple(vpack.Pool(*pool) for pool in OLD["SCORING"].items()),
    prompts=OLD["PROMPTS"],
    quality=OLD["QUALITY"],
)


def write_model(folder, texts=OWN, tokenizer=None):
    config = replace(tiny.CONFIG, vocab_size=(tokenizer := tokenizer or tiny.tokenizer()).vocab_size)
    weights = vpack.random_weights(config)
    return vpack.write_bundle(folder, weights, config, tokenizer, original="unchecked", texts=texts)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("texts") / "model")


@pytest.fixture
def saved_text(tmp_path):
    def save(lines):
        (path := tmp_path / "texts.txt").write_text("\n".join(lines), encoding="utf-8")
        return path

    return save


def plan(source, of_plugin=None, lang="de", **keys):
    class Plugin:
        @vpack.hookimpl
        def fixture_texts(self):
            return of_plugin

    settings = make_settings({"lang": lang, "source": source, **keys})
    return plan_build(BuildJob(settings, silent, of_plugin and vpack.Language(lang, Plugin())))


def test_the_flag_comes_before_the_plugin_and_the_plugin_before_the_bundle(source, saved_text):
    flagged = plan(source, tiny.TEXTS, texts=saved_text(GIVEN)).texts
    assert set(flagged.quality) == set(GIVEN)
    assert (flagged.prompts, flagged.tokenization) == (tiny.TEXTS.prompts, tiny.TEXTS.tokenization)
    assert [pool.candidates for pool in flagged.scoring] == [pool.candidates for pool in tiny.TEXTS.scoring]
    assert plan(source, tiny.TEXTS).texts.quality == tiny.TEXTS.quality
    assert set(plan(source).texts.quality) == set(OWN)


def test_with_no_text_a_build_is_refused_before_any_download(tiny_source):
    for source in (tiny_source, "hf:nobody/nothing"):
        with pytest.raises(vpack.InputError, match=r"give --texts FILE.*No plugin is installed for 'jp'.*en, ja, zh"):
            plan(source, lang="jp")


@pytest.mark.parametrize("lines", [[], ["", " "], ["Guten Tag."] * 500])
def test_too_little_text_is_refused_with_the_amount_needed(source, saved_text, lines):
    with pytest.raises(vpack.InputError, match=r"texts.txt: too little text.*at least 400 bytes"):
        plan(source, texts=saved_text(lines))


def test_a_long_file_is_sampled_evenly_and_a_bundle_keeps_its_sample_through_export(saved_text, tmp_path):
    path = saved_text(f"{number} the cat sat on a mat" for number in range(20_000))
    bundle = vpack.read_bundle(write_model(tmp_path / "model", path))
    assert 3000 <= sum(len(bundle.tokenizer.encode(text)) for text in bundle.texts) < 3020
    assert {int(text.split()[0]) // 2000 for text in bundle.texts} == set(range(10))
    assert plan(tmp_path / "model", texts=path).texts.quality == bundle.texts
    assert vpack.export("de", tmp_path / "model", tmp_path / "again").sha256 == bundle.sha256
    (tmp_path / "again/held_out.txt").write_text("other")
    with pytest.raises(vpack.InputError, match=r"held_out\.txt"):
        vpack.read_bundle(tmp_path / "again")


def test_the_samples_of_the_first_template_count_only_for_english(source, tiny_source):
    with pytest.raises(vpack.InputError, match=r"give --texts FILE.*English samples"):
        plan(tiny_source, SAMPLES)
    assert plan(source, SAMPLES).texts == plan(source).texts
    assert plan(source, SAMPLES, "en-gb").texts == SAMPLES
    half_edited = plan(source, replace(SAMPLES, quality=(*SAMPLES.quality[1:], *GIVEN))).texts
    assert half_edited.quality == tuple(GIVEN)
    assert not {*half_edited.scoring, *half_edited.prompts} & {*SAMPLES.scoring, *SAMPLES.prompts}


def test_with_the_flag_a_plugins_texts_neither_refuse_a_build_nor_choose_its_start(saved_text, tmp_path, monkeypatch):
    lines, pieces = iter(tiny.sentences(300, seed=0)), io.BytesIO()  # with no byte fallback
    SentencePieceTrainer.train(sentence_iterator=lines, model_writer=pieces, model_type="bpe", vocab_size=64)
    source = write_model(tmp_path / "model", None, SentencePiece(pieces.getvalue(), {"add_bos_token": False}))
    pools = (vpack.Pool("내일", (" 아침",)), vpack.Pool("the cat " * 40, (" sat",)))
    korean = vpack.FixtureTexts(tokenization=("내일",), scoring=pools, prompts=("내일", "red"), quality=tuple(KOREAN))
    with pytest.raises(vpack.InputError, match=r"cannot encode .*texts.txt: it loses 100%"):
        plan(source, texts=saved_text(KOREAN))
    seen = set()
    monkeypatch.setattr("vpack.building.start_token._loss", lambda bundle, token, ids: seen.update(ids) or 0.0)
    made = plan(source, korean, texts=saved_text(GIVEN[:20]))
    assert seen == {tuple(made.bundle.tokenizer.encode(text)[:12]) for text in GIVEN[:20]}
    assert (made.texts.prompts, len(made.texts.scoring)) == (("red",), 8)
    assert "2 pools and 1 prompt of the language's fixtures are left out" in made.bundle.notes[-1]


def test_text_in_another_script_than_the_bundles_is_not_measured_on(source, saved_text):
    for passages in (KOREAN, [f"{passage} OK Bye" for passage in KOREAN]):
        with pytest.raises(vpack.InputError, match="is in another script"):
            plan(source, texts=saved_text(passages))
    made = plan(source, replace(tiny.TEXTS, quality=tuple(KOREAN)))
    assert set(made.texts.quality) == set(OWN)
    assert "the plugin's is in another script" in made.bundle.notes[0]


def test_a_passage_in_place_of_a_list_is_refused(tmp_path):
    with pytest.raises(vpack.InputError, match="texts names no file; give a list"):
        write_model(tmp_path / "model", " ".join(OWN))


def test_a_model_that_only_guesses_at_its_own_text_gets_a_warning(source, tmp_path):
    built = vpack.build("de", source=source, graphs="stateless", output=tmp_path / "de")
    assert "no better than a guess" in (built.output / "report.json").read_text()


def test_text_that_is_spelled_in_bytes_gets_a_warning(saved_text, tmp_path):
    words = [f"{first}{second} {second}{first}" for first in tiny.WORDS for second in tiny.WORDS]
    source = write_model(tmp_path / "model", None, SentencePiece(train_pieces(words, model_type="bpe", vocab_size=600)))
    assert "byte by byte" in str(plan(source, texts=saved_text(KOREAN)).bundle.notes)
    assert "byte by byte" not in str(plan(source, texts=saved_text(GIVEN)).bundle.notes)


@pytest.mark.parametrize("length", [16, 48])
@pytest.mark.parametrize(
    "passages",
    [
        GIVEN,
        KOREAN,
        ["今日は雨なので、家で本を読みました。", "明日の朝、駅の前で会いましょう。"],
        ["วันนี้ฝนตกจึงอ่านหนังสืออยู่ที่บ้าน", "क्षत्रियों की किताबें"],
        ["Donaudampfschifffahrtsgesellschaft", "▁a▁ b"],
        ["👩\u200d👩\u200d👧\u200d👦👩\u200d👩\u200d👧\u200d👦"],
        ["猫", "犬"],
    ],
    ids=["words", "Korean", "Japanese", "marks", "long or lost", "emoji", "one character"],
)
def test_pools_and_prompts_are_cut_from_any_script_to_fit_any_context(passages, length):
    encoder = TextEncoder(tiny.tokenizer(), tiny.RULES, length)
    texts, notes = completed_texts(replace(fixture_texts(), quality=tuple(passages)), encoder)
    assert (notes, texts.tokenization) == ([], tuple(passages[:8]))
    assert max(len(encoder.prompt(prompt)) for prompt in texts.prompts) <= length // 2 + 2
    sizes = [len(encoder.pool(pool.context, pool.candidates).tails) for pool in texts.scoring]
    assert max(sizes) > 1 or len(passages[0]) == 1


def test_one_file_for_the_gates_and_for_calibration_is_split_between_them(source, saved_text):
    path = saved_text(f"{line} {number}" for number, line in enumerate(tiny.sentences(1500, seed=22)))
    made = plan(source, texts=path, calibration=path)
    job = CompressionJob(
        bundle=made.bundle, recipe=made.recipe, selected=(), calibration=path, held_out=made.texts.quality
    )
    calibrated = made.bundle.tokenizer.decode(calibration_for(job).windows.ids.ravel().tolist())
    assert made.texts.quality == read_held_out(path)[: len(made.texts.quality)]
    assert len(calibrated) > 3000
    assert [text for text in made.texts.quality if text in calibrated] == []


@pytest.mark.full
def test_a_config_builds_with_no_plugin_and_the_rest_works_and_ships_none_of_the_text(tiny_source, saved_text, xcrun):
    path = saved_text(GIVEN)
    (config := path.with_name("release.toml")).write_text(
        f"[targets.de]\nlang = 'DE'\nsource = '{tiny_source}'\ntexts = 'texts.txt'\ngraphs = 'rank'\n"
        "output = 'dist'\nno_compile = true\n[swift]\noutput = 'Models'"
    )
    assert read_config(config, {})[0].settings.inputs["texts"] == path
    result = vpack.build_config(config)
    built = result.targets[0].built
    assert result.exit_status == 0
    assert "No plugin" in built.report.notes[-1]
    assert "No plugin" not in str(built.manifest.notes)
    assert vpack.evaluate(built.output, text=path, characters=200, baseline=tiny_source).baseline_metrics
    assert vpack.compile(built.output).manifest.graphs["rank"].compiled == "Resources/DeRankINT8.mlmodelc"
    assert vpack.verify(built.output).passed
    shipped = (*built.output.glob("Resources/**/*"), *result.swift.output.glob("Sources/**/*"))
    content = b"".join(file.read_bytes() for file in shipped if file.is_file())
    assert [text for text in GIVEN if len(text) > 15 and text[:15].encode() in content] == []
