"""Tokenizers as models ship them, through the `tokenizer` gate and back from the release's files."""

import codecs
import json

import pytest
from tokenizers.processors import TemplateProcessing
from transformers import AutoTokenizer

import vpack
from support import shipped
from support.hugging_face import CHAT_TEMPLATE, CORPUS, VOCABULARY, Plugin, build_model, edit_json
from vpack.building.job import BuildJob
from vpack.building.planning import plan_build
from vpack.config.settings import make_settings
from vpack.gates.results import Loaded
from vpack.gates.tokenizer import tokenizer_gate
from vpack.inference.chat import ChatTemplate
from vpack.messages import silent

TEXTS = ["The Sea  shells ", "今天天气，很好？", " ＡＢＣ 3.14 😀", "the\nfox"]


@pytest.fixture
def folder(copy_of):
    """A model with no tokenizer yet."""
    folder = copy_of("gpt2")
    for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
        (folder / name).unlink()
    return folder


@pytest.fixture
def read(tmp_path):
    """Plan a build and pass the gate. Give the bundle, and the tokenizer as a release would load it."""

    def read(folder):
        settings = make_settings({"lang": "xx", "source": folder, "no_cache": True})
        plan = plan_build(BuildJob(settings, silent, vpack.Language("xx", Plugin())))
        assert not (gate := tokenizer_gate(Loaded(plan))).failures, gate.failures
        (place := tmp_path / "shipped").mkdir(exist_ok=True)
        for name, content in plan.bundle.tokenizer.files.items():
            (place / name).write_bytes(content)
        return plan.bundle, vpack.load_tokenizer(place)

    return read


def assert_as_transformers(tokenizer, folder, chat=False):
    theirs = AutoTokenizer.from_pretrained(folder)
    for text in TEXTS:
        assert tokenizer.encode(text) == theirs.encode(text, add_special_tokens=False)
        if chat:
            messages, options = [{"role": "user", "content": text}], {"add_generation_prompt": True}
            expected = theirs.apply_chat_template(messages, enable_thinking=False, **options)["input_ids"]
            assert list(ChatTemplate(tokenizer).prompt(text).ids) == expected


@pytest.mark.parametrize(
    "options",
    [{}, {"model_type": "bpe"}, {"treat_whitespace_as_suffix": True, "add_dummy_prefix": False}],
    ids=["NFKC", "BPE", "space as suffix"],
)
def test_a_sentencepiece_model_keeps_its_own_ids_whatever_its_class(folder, read, options):
    settings = {"tokenizer_class": "LlamaTokenizer", "chat_template": "{{ '<s>' + messages[0].content + '</s> A:' }}"}
    library = shipped.pieces(folder, settings=settings, **options)
    _, tokenizer = read(folder)
    assert [tokenizer.encode(text) for text in TEXTS] == library.encode(TEXTS)
    assert tokenizer.special.bos == 1


def test_spiece_model_with_lower_case(folder, read):
    settings = {"tokenizer_class": "T5Tokenizer", "do_lower_case": True, "bos_token": "<s>", "eos_token": "</s>"}
    library = shipped.pieces(folder, "spiece.model", settings)
    bundle, tokenizer = read(folder)
    assert [tokenizer.encode(text) for text in TEXTS] == library.encode([text.lower() for text in TEXTS])
    assert (tokenizer.vocab_size, tokenizer.special.bos, bundle.rules.start_ids) == (len(library), None, (1,))
    assert vpack.load_tokenizer(folder / "spiece.model").encode("SEA") == library.encode("sea")


def test_a_tokenizer_json_that_lacks_the_lower_case_of_its_settings(folder, read):
    shipped.pieces(
        folder, "spiece.model", {"tokenizer_class": "T5Tokenizer", "extra_ids": 0}, [*map(str.lower, CORPUS)]
    )
    (theirs := AutoTokenizer.from_pretrained(folder)).save_pretrained(folder)
    edit_json(folder / "tokenizer_config.json", do_lower_case=True)
    (folder / "spiece.model").unlink()
    bundle, tokenizer = read(folder)
    assert tokenizer.encode("The SEA") == theirs.encode("the sea", add_special_tokens=False)
    written = vpack.write_bundle(
        folder / "bundle", bundle.weights, bundle.config, folder, padded_vocabulary=True, original="unchecked"
    )
    assert vpack.read_bundle(written).tokenizer.encode("The SEA") == tokenizer.encode("The SEA")


def test_added_tokens_json_beside_sentencepiece(folder, read):
    library = shipped.pieces(folder, settings={"chat_template": CHAT_TEMPLATE, "legacy": True})
    start, end, word = range(len(library), len(library) + 3)
    shipped.write(folder / "added_tokens.json", {"<|im_start|>": start, "<|im_end|>": end, "shells": word})
    shipped.write(folder / "special_tokens_map.json", {"additional_special_tokens": ["<|im_start|>", "<|im_end|>"]})
    edit_json(folder / "config.json", eos_token_id=end)
    bundle, tokenizer = read(folder)
    assert (bundle.rules.stop_ids, bundle.rules.forbidden_ids[0]) == ((end,), word + 1)
    assert tokenizer.encode("seashells") == [*library.encode("sea"), word]
    assert ChatTemplate(tokenizer).prompt("<|im_end|>").ids.count(end) == 1
    assert vpack.load_tokenizer(folder).vocab_size == word + 1


@pytest.mark.parametrize("settings", [{"tokenizer_class": "BertTokenizer", "do_lower_case": False}, None])
def test_vocab_txt_as_windows_saves_it(folder, read, settings):
    words = shipped.word_pieces(folder)
    shipped.write(folder / "tokenizer_config.json", settings or {"tokenizer_class": "BertTokenizer"})
    edit_json(folder / "config.json", eos_token_id=50256)
    theirs = AutoTokenizer.from_pretrained(folder)
    if settings is None:
        (folder / "tokenizer_config.json").unlink()
    (folder / "vocab.txt").write_bytes(codecs.BOM_UTF8 + "\r\n".join(words).encode())
    bundle, tokenizer = read(folder)
    assert [tokenizer.encode(text) for text in TEXTS] == theirs(TEXTS, add_special_tokens=False)["input_ids"]
    assert tokenizer.special == vpack.SpecialIds(pad=0, unk=1, bos=2, eos=3)
    assert tokenizer.decode(tokenizer.encode("今天天气，sea sea")) == "今天天气，sea sea"
    assert tokenizer.unknown("sea seañ猫") == ("ñ猫" if settings else "猫")
    assert "config.json gives eos_token_id 50256" in bundle.notes[0]


def test_vocab_json_with_merges(folder, read, tmp_path):
    (library := shipped.byte_level(tmp_path / "other")).model.save(str(folder))
    assert_as_transformers(tokenizer := read(folder)[1], folder)
    assert (tokenizer.encode(CORPUS[1]), tokenizer.special.eos) == (library.encode(CORPUS[1]).ids, 0)
    (folder / "merges.txt").unlink()
    with pytest.raises(vpack.InputError, match=r"has vocab\.json but no merges\.txt"):
        read(folder)


@pytest.mark.parametrize(
    "settings",
    [{"tokenizer_class": "LlamaTokenizer", "legacy": legacy} for legacy in (True, False)]
    + [{"tokenizer_class": "PreTrainedTokenizerFast"}],
)
def test_an_older_llama_tokenizer_gives_the_ids_of_transformers(folder, read, settings):
    shipped.older_llama(folder, **settings)
    assert_as_transformers(read(folder)[1], folder, chat=True)
    prompts = {ChatTemplate(vpack.load_tokenizer(folder)).prompt("a<|im_end|>").ids for _ in range(2)}
    assert [ids.count(2) for ids in prompts] == [1]


def test_a_class_does_not_add_a_prefix_that_the_file_lacks(folder, read):
    shipped.older_llama(folder, tokenizer_class="LlamaTokenizer")
    edit_json(folder / "tokenizer.json", normalizer={"type": "Replace", "pattern": {"String": " "}, "content": "▁"})
    _, tokenizer = read(folder)
    assert [*map(tokenizer.piece, tokenizer.encode("a t"))] == ["a", "▁t"]


def test_the_older_file_of_special_tokens_decides_and_a_named_token_is_special(folder, read):
    size = shipped.byte_level(folder).get_vocab_size()
    shipped.write(folder / "special_tokens_map.json", {"eos_token": "<|endoftext|>", "sep_token": "<|turn|>"})
    (folder / "chat_template.jinja").write_text("{{ messages[0].content + sep_token }}")
    _, tokenizer = read(folder)
    assert_as_transformers(tokenizer, folder, chat=True)
    assert (tokenizer.special.eos, ChatTemplate(tokenizer).prompt("a").ids[-1]) == (0, size)


def test_a_class_does_not_replace_the_steps_of_the_file(folder, read):
    library = shipped.with_another_step(folder)
    _, tokenizer = read(folder)
    assert tokenizer.encode(CORPUS[1]) == library.encode(CORPUS[1]).ids
    assert tokenizer.encode(CORPUS[1]) != AutoTokenizer.from_pretrained(folder).encode(CORPUS[1])
    assert tokenizer.files["tokenizer.json"] == (folder / "tokenizer.json").read_bytes()


def test_a_bos_that_only_the_settings_ask_for_is_used_and_shipped(folder, read):
    shipped.byte_level(folder)
    edit_json(folder / "tokenizer_config.json", add_bos_token=True)
    bundle, tokenizer = read(folder)
    assert (tokenizer.special.bos, bundle.rules.start_ids) == (1, ())
    assert json.loads(tokenizer.files["tokenizer_config.json"])["add_bos_token"] is True
    assert "asks for a BOS" in bundle.notes[0]


def test_a_special_token_without_a_row_is_left_out_and_a_word_is_refused(folder, read):
    library = shipped.byte_level(folder)
    library.add_special_tokens([*(f"<{at}>" for at in range(VOCABULARY - library.get_vocab_size())), "<pad>"])
    library.save(str(folder / "tokenizer.json"))
    edit_json(folder / "tokenizer_config.json", pad_token="<pad>")
    bundle, tokenizer = read(folder)
    assert (tokenizer.vocab_size, tokenizer.special.pad) == (VOCABULARY, None)
    assert f"<pad> (id {VOCABULARY})" in bundle.notes[0]
    library.add_tokens(["jellyfish"])
    library.save(str(folder / "tokenizer.json"))
    with pytest.raises(vpack.InputError, match=r"'jellyfish'.*resize_token_embeddings"):
        read(folder)


def test_a_special_character_without_a_row_is_left_out(folder, read):
    library = shipped.byte_level(folder)
    ids = library.encode("😀").ids
    library.add_special_tokens([*(f"<{at}>" for at in range(VOCABULARY - library.get_vocab_size())), "😀"])
    library.save(str(folder / "tokenizer.json"))
    bundle, tokenizer = read(folder)
    assert (tokenizer.vocab_size, tokenizer.encode("😀")) == (VOCABULARY, ids)
    assert f"😀 (id {VOCABULARY})" in bundle.notes[0]


@pytest.mark.parametrize("template", ["<old> $A", "$A <old>"])
@pytest.mark.parametrize("token", [128000, VOCABULARY])
def test_an_id_that_the_post_processor_kept_from_another_vocabulary_is_refused(folder, read, template, token):
    library = shipped.byte_level(folder)
    if token == VOCABULARY:  # the tokenizer has it, but the model has no row for it
        library.add_special_tokens([*(f"<{at}>" for at in range(VOCABULARY - library.get_vocab_size())), "<old>"])
    library.post_processor = TemplateProcessing(template, special_tokens=[("<old>", token)])
    library.save(str(folder / "tokenizer.json"))
    with pytest.raises(vpack.InputError, match=rf"tokenizer\.json: its post_processor has the id {token}.*correct"):
        read(folder)


def test_an_old_id_that_is_now_another_tokens_is_refused_too(folder, read):
    library = shipped.byte_level(folder)
    library.add_special_tokens(["<old>"])
    library.post_processor = TemplateProcessing("<old> $A", special_tokens=[("<old>", 70)])
    library.save(str(folder / "tokenizer.json"))
    with pytest.raises(vpack.InputError, match=r"tokenizer\.json: its post_processor has the id 70 for <old>, whose"):
        read(folder)


def test_ordinary_text_that_is_named_as_padding_stays_text(folder, read):
    shipped.byte_level(folder)
    edit_json(folder / "tokenizer_config.json", pad_token="!")
    _, tokenizer = read(folder)
    assert tokenizer.decode(tokenizer.encode("Yes!")) == "Yes!"


def test_a_tokenizer_that_needs_a_word_splitter_is_refused(folder, read):
    shipped.word_pieces(folder)
    settings = {"tokenizer_class": "BertJapaneseTokenizer", "word_tokenizer_type": "mecab"}
    shipped.write(folder / "tokenizer_config.json", settings)
    with pytest.raises(vpack.InputError, match="split words with mecab"):
        read(folder)


def test_a_normalizing_tokenizer_scores_the_normalized_text_and_names_what_it_lacks(folder, tmp_path):
    shipped.pieces(folder, settings={"do_lower_case": True}, byte_fallback=False, texts=[*map(str.lower, CORPUS)])
    built = build_model(folder, tmp_path / "out", graphs="stateless")
    assert any("3 (U+0033)" in note and "byte_fallback=True" in note for note in built.report.notes)
    release = vpack.Release.open(built.output)
    assert vpack.verify(built.output).passed
    sums = release.scorer().score("The sea", ["，", " dog", ",", " DOG"]).sums
    assert sums[0] == sums[2] != sums[1] == sums[3]
    lost = release.scorer().score("The sea", [" dog", " 猫"]).candidates[1]
    assert "the candidate ' 猫' would lose 猫 (U+732B)" in lost.problem
    assert release.scorer().score("a 猫The sea", [" dog"]).sums == pytest.approx(sums[1:2], abs=1e-4)


def test_fixtures_that_the_tokenizer_cannot_hold_are_left_out_with_a_note(folder, tmp_path):
    shipped.without_space(folder)
    built = vpack.build("ja", source=folder, output=tmp_path / "out", recipe="fp32", graphs="stateless")
    assert any("4 candidates and 0 prompts" in note for note in built.report.notes)
    assert any("loses space (U+0020)" in note for note in built.report.notes)
    assert "'a b' would lose space" in vpack.score(built.output, "", ["ab", "a b"]).candidates[1].problem


def test_another_languages_tokenizer_is_refused(folder, tmp_path):
    shipped.pieces(folder, byte_fallback=False, texts=CORPUS)
    with pytest.raises(vpack.InputError, match=r"cannot encode the texts of 'ja'.* 0% .*check --lang"):
        vpack.build("ja", source=folder, output=tmp_path / "out")
