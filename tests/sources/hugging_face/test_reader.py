"""Folders as people have them: complete, damaged, or too large."""

import hashlib
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import vpack
from support.hugging_face import VOCABULARY, edit_json, save_tokenizer, sentence_piece
from vpack import InputError, Source
from vpack.inference.encoder import TextEncoder
from vpack.io.text import json_text
from vpack.sources.hugging_face.reader import read_hugging_face

EMBEDDING, NORM = "model.embed_tokens.weight", "model.norm.weight"


def test_provenance_holds_the_hashes_and_no_path(saved, copy_of):
    folder = copy_of("llama")
    (folder / ".DS_Store").write_bytes(b"\0")
    bundle = vpack.load_source(Source(folder))
    hashes = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in bundle.files}
    assert bundle.provenance.details == {"files": hashes}
    assert {"config.json", "model.safetensors", "tokenizer.json", "chat_template.jinja"} <= set(hashes)
    assert bundle.provenance == vpack.load_source(Source(saved("llama"))).provenance
    assert str(folder.parent) not in json_text(bundle.provenance)
    assert bundle.rules.forbidden_ids == tuple(range(bundle.tokenizer.vocab_size, VOCABULARY)) != ()
    (folder / "chat_template.jinja").write_text("another")
    assert vpack.load_source(Source(folder)).sha256 != bundle.sha256


@pytest.mark.parametrize(
    ("card", "licence"),
    [
        ("\ufeff---\r\nlicense: 'mit'  # see LICENSE\r\n---\r\n# A model", "mit"),
        ("---\nlicense: other\nlicense_name: research-only\n---\n", "research-only"),
        ("---\nlicense:\n- mit\n- apache-2.0\n---\n", "mit, apache-2.0"),
        ("---\nlicense: [\n---\n", None),
        ("# A model\nlicense: mit\n", None),
    ],
)
def test_the_licence_comes_from_the_model_card(copy_of, card, licence):
    folder = copy_of("llama")
    (folder / "README.md").write_bytes(card.encode())
    assert read_hugging_face(Source(folder)).provenance.licence == licence


def test_a_model_whose_line_break_is_a_byte_token_still_reads_across_lines(copy_of):
    folder = copy_of("llama", tokenizer="sentencepiece")
    (folder / "tokenizer.model").write_bytes(sentence_piece(normalization_rule_name="identity"))  # as Llama's is
    bundle = read_hugging_face(Source(folder))
    assert "<0x0A>" in map(bundle.tokenizer.piece, bundle.tokenizer.encode("\n"))
    assert TextEncoder(bundle.tokenizer, bundle.rules, 48).readable_end("the sea\nthe") == "the sea\nthe"


def test_other_weights_get_another_version(copy_of):
    before = read_hugging_face(Source(folder := copy_of("llama"))).provenance.version
    state = load_file(folder / "model.safetensors")
    save_file(state | {NORM: state[NORM] + 1}, folder / "other")
    (folder / "other").replace(folder / "model.safetensors")
    assert read_hugging_face(Source(folder)).provenance.version != before


def test_an_exported_bundle_keeps_the_tokenizer_and_its_template(saved, tmp_path):
    first = read_hugging_face(Source(saved("qwen3")))
    vpack.write_bundle(
        tmp_path / "out", first.weights, first.config, first.tokenizer, padded_vocabulary=True, original="unchecked"
    )
    second = vpack.load_source(Source(tmp_path / "out"))
    assert (second.config, second.tokenizer.files) == (first.config, first.tokenizer.files)


def test_a_tokenizer_from_elsewhere(copy_of, tmp_path):
    folder = copy_of("llama")
    (folder / "tokenizer.json").unlink()
    with pytest.raises(InputError, match=r"has no tokenizer.json or tokenizer.model.*--tokenizer"):
        read_hugging_face(Source(folder))
    path = save_tokenizer(tmp_path / "other", "sentencepiece") / "tokenizer.model"
    bundle = read_hugging_face(Source(folder, tokenizer=path))
    assert list(bundle.tokenizer.files) == ["tokenizer.model"]
    assert path in bundle.files


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda state: state.pop(NORM), "has no tensor norm.weight"),
        (lambda state: state.update({"score.weight": state[NORM]}), "score.weight with no place"),
        (lambda state: state.update({"norm.weight": state[NORM]}), "a second time"),
        (lambda state: state.update({NORM: state[NORM][:8]}), rf"{NORM} has the shape \[8\].*\[64\]"),
        (lambda state: state.update({NORM: state[NORM] * np.nan}), f"{NORM} is not finite"),
        (lambda state: state.update({NORM: state[NORM].astype(np.int8)}), "int8.*unquantized"),
        (lambda state: state.update({"lm_head.weight": state[EMBEDDING] + 1}), "tie_word_embeddings is true"),
    ],
)
def test_a_wrong_tensor_is_named(copy_of, change, words):
    path = copy_of("llama") / "model.safetensors"
    state = load_file(path)
    change(state)
    save_file(state, path)
    with pytest.raises(InputError, match=words):
        read_hugging_face(Source(path.parent))


def test_a_tied_matrix_may_be_stored_as_the_head(copy_of):
    path = copy_of("llama") / "model.safetensors"
    state = load_file(path)
    state["lm_head.weight"] = state.pop(EMBEDDING)
    save_file(state, path)
    weights = read_hugging_face(Source(path.parent)).weights
    np.testing.assert_array_equal(weights["token_embedding.weight"], state["lm_head.weight"])


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "truncated"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        (lambda path: path.rename(path.with_name("pytorch_model.bin")), "not a PyTorch checkpoint"),
        (lambda path: path.rename(path.with_name("last.ckpt")), "last.ckpt holds the weights, rename it to pytorch_m"),
        (lambda path: path.rename(path.with_name("model-00001-of-00002.safetensors")), "but no model.safetensors.ind"),
        (lambda path: path.unlink(), "has no model.safetensors"),
    ],
)
def test_each_fault_of_the_weights_file_has_its_message(copy_of, damage, words):
    folder = copy_of("llama")
    damage(folder / "model.safetensors")
    with pytest.raises(InputError, match=words):
        read_hugging_face(Source(folder))


def test_a_shard_that_is_missing_or_outside_the_folder(copy_of):
    folder = copy_of("qwen2", dtype="float16", shard_size="60KB")
    shard = sorted(folder.glob("model-*"))[1]
    shard.unlink()
    with pytest.raises(InputError, match=f"the shard {shard.name} is missing"):
        read_hugging_face(Source(folder))
    edit_json(folder / "model.safetensors.index.json", weight_map={NORM: "../other.safetensors"})
    with pytest.raises(InputError, match="not a safetensors file of this model"):
        read_hugging_face(Source(folder))


def test_without_the_extra_the_error_gives_the_install_command(saved, monkeypatch):
    folder = saved("llama")
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r'needs transformers.*pip install "vpack-coreml\[hf\]"'):
        read_hugging_face(Source(folder))


def test_the_reader_and_the_tokenizer_import_nothing_heavy(saved):
    script = (
        "import sys, pathlib, vpack, vpack.sources.hugging_face.reader, vpack.sources.hugging_face.hub as hub\n"
        "hub.resolve_revision('org/name@' + 'a' * 40)\n"
        "vpack.load_tokenizer(pathlib.Path(sys.argv[1]))\n"
        "print(sorted({'torch', 'transformers', 'huggingface_hub'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, saved("llama")], text=True) == "[]\n"


@pytest.mark.full
def test_the_original_is_freed_with_its_function_while_the_collector_is_paused(saved):
    # In a new process, since only the first load makes the cycles.
    script = (
        "import gc, sys, weakref, vpack\n"
        "gc.disable()\n"
        "def gate():\n"
        "    forward = vpack.load_source(vpack.Source.parse(sys.argv[1])).original.load()\n"
        "    forward([1, 2])\n"
        "    return weakref.ref(forward)\n"
        "print(gate()())"
    )
    assert subprocess.check_output([sys.executable, "-c", script, saved("llama")], text=True) == "None\n"
