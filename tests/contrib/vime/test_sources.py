"""VimeML's checkpoints and bundles: what is read, and what is refused."""

import codecs
import dataclasses
import re
from fractions import Fraction

import numpy as np
import pytest
import torch

import vpack
from support import vimeml
from support.vimeml import PLUGINS, edit, rehash, sha256, tokenizer_bytes, write_model

QKV = "blocks.1.attention.qkv.weight"


def load(model, path, **options):
    return PLUGINS[model.language].load_bundle(vpack.Source(path, **options))


def assert_refused(model, path, *words, **options):
    with pytest.raises(vpack.InputError) as caught:
        load(model, path, **options)
    message = str(caught.value)
    assert [word for word in words if word not in message] == [], message
    assert "\n" not in message
    assert re.search(r"; \w", message), f"no remedy in: {message}"


def test_every_form_of_a_source_gives_the_same_model(model):
    published = model.root / "published"
    published.mkdir()
    (published / "inference").symlink_to(model.bundle)
    ids = [2, *model.encode("今日は今天好")]
    for path in (model.checkpoint, model.checkpoint.parent, model.bundle, published):
        bundle = load(model, path)
        logits = vpack.Decoder(bundle.config, bundle.weights).sequence_logits(ids)
        np.testing.assert_allclose(logits, model.logits(ids), atol=2e-5)
        assert bundle.provenance.language == model.language
        assert re.fullmatch("zh-v1-step1234|2-step1234-[0-9a-f]{8}", bundle.provenance.version)
        assert bundle.provenance.details["checkpoint_sha256"] == vimeml.TRAINING_SHA256
        assert bundle.provenance.details["deployment_checkpoint_sha256"] == sha256(model.checkpoint)
        assert bundle.rules.context_must_round_trip == (model.language == "ja")


def test_every_file_that_was_read_is_recorded(model):
    for source, identity in (
        (model.checkpoint.parent, model.checkpoint),
        (model.bundle, model.bundle / "manifest.json"),
    ):
        bundle = load(model, source, reference=model.reference)
        expected = {path: sha256(path) for folder in (source, model.reference) for path in folder.iterdir()}
        assert {path: record.sha256 for path, record in bundle.files.items()} == expected
        assert bundle.sha256 == bundle.provenance.sha256 == sha256(identity)


def test_settings_beside_a_checkpoint_are_not_shipped(model):
    model.checkpoint.with_name("tokenizer_config.json").write_text('{"add_bos_token": false}')
    assert list(load(model, model.checkpoint).tokenizer.files) == ["tokenizer.model"]


def test_a_model_of_other_sizes_does_not_get_the_released_version(copy_of):
    model = copy_of("ja")
    edit(model.checkpoint, lambda saved: saved.update(step=40000))
    assert load(model, model.checkpoint).provenance.version.startswith("2-step40000-")


def test_sizes_come_from_the_config(tmp_path):
    model = write_model(tmp_path, "zh", d_model=48, n_heads=3, n_layers=1, context_length=40, norm_eps=0.01)
    bundle = load(model, model.bundle, reference=model.reference)
    case = bundle.reference.cases["long"]
    logits = vpack.Decoder(bundle.config, bundle.weights).sequence_logits(case.ids)
    np.testing.assert_allclose(logits, case.logits, atol=2e-5)


@pytest.mark.parametrize("kind", [torch.float16, torch.bfloat16])
def test_half_precision_is_widened(model, kind):
    edit(model.checkpoint, lambda saved: saved.update(model={k: v.to(kind) for k, v in saved["model"].items()}))
    weight = load(model, model.checkpoint).weights[QKV]
    assert weight.dtype == np.float32
    np.testing.assert_array_equal(weight, torch.from_numpy(model.weights[QKV]).to(kind).float())


def test_litter_and_a_resaved_manifest_are_ordinary(model):
    for name in (".DS_Store", "._weights.pt"):
        (model.bundle / name).write_bytes(b"\0")
    manifest = model.bundle / "manifest.json"
    manifest.write_bytes(codecs.BOM_UTF8 + manifest.read_bytes().replace(b"\n", b"\r\n"))
    np.testing.assert_array_equal(load(model, model.bundle).weights[QKV], model.weights[QKV])


def test_the_tokenizer_may_be_elsewhere(model):
    alone = model.root / "alone" / "step 1234.pt"
    alone.parent.mkdir()
    model.checkpoint.rename(alone)
    assert_refused(model, alone, "tokenizer.model", "--tokenizer")
    renamed = model.checkpoint.with_name("tokenizer.model").rename(model.checkpoint.with_name("AppTokenizer.model"))
    bundle = load(model, alone.parent, tokenizer=renamed)
    assert bundle.tokenizer.files["tokenizer.model"] == model.tokenizer
    assert_refused(model, model.bundle, "leave out --tokenizer", tokenizer=model.bundle / "tokenizer.model")


def test_a_training_checkpoint_suits_only_japanese(model):
    def train(saved):
        del saved["deployment_only"], saved["source_checkpoint_sha256"]
        saved.update(optimizer={"state": {0: {"exp_avg": torch.ones(3)}}}, rng=torch.get_rng_state())

    edit(model.checkpoint, train)
    if model.language == "zh":
        assert_refused(model, model.checkpoint, "training checkpoint")
    else:
        assert load(model, model.checkpoint).provenance.details["checkpoint_sha256"] == sha256(model.checkpoint)


def test_an_exported_bundle_keeps_its_identity_and_gets_the_rules(model):
    source = load(model, model.bundle)
    own = vpack.write_bundle(
        model.root / "own",
        source.weights,
        source.config,
        source.tokenizer,
        provenance=source.provenance,
        original="unchecked",
    )
    bundle = load(model, own, reference=model.reference)
    assert (bundle.provenance, bundle.rules) == (source.provenance, source.rules)
    assert len(bundle.reference.cases) == 5


def test_the_contract_binds_only_the_languages_own_architecture(model):
    source = load(model, model.bundle)
    (loose := model.root / "loose.model").write_bytes(tokenizer_bytes(model.language, add_dummy_prefix=True))
    arguments = (source.weights, source.config, loose)
    own = vpack.write_bundle(model.root / "own", *arguments, provenance=source.provenance, original="unchecked")
    assert_refused(model, own, "add_dummy_prefix")
    assert (
        load(model, vpack.write_bundle(model.root / "other", *arguments, original="unchecked")).rules
        == vpack.TextRules()
    )


def test_paths_that_are_not_one_model(model):
    assert_refused(model, model.root / "nowhere", "nowhere", "no such")
    assert_refused(model, model.reference, "not a model")
    assert_refused(model, model.bundle / "weights.pt", "its folder")
    assert_refused(model, model.reference / "reference.json", "not a PyTorch checkpoint")
    model.checkpoint.rename(model.checkpoint.with_name("a.pt"))
    model.checkpoint.with_name("b.pt").touch()
    assert_refused(model, model.checkpoint.parent, "a.pt, b.pt")
    (model.bundle / "manifest.json").unlink()
    assert_refused(model, model.bundle, "manifest.json: missing")


def test_the_other_languages_files(model):
    other = dataclasses.replace(model, language={"ja": "zh", "zh": "ja"}[model.language])
    for path in (model.checkpoint, model.bundle):
        assert_refused(other, path, str(path), "another language's", "--lang")


def flip_middle(data):
    return data[: len(data) // 2] + bytes([data[len(data) // 2] ^ 1]) + data[len(data) // 2 + 1 :]


@pytest.mark.parametrize("name", ["checkpoint/deployment.pt", "bundle/weights.pt"])
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[: len(data) // 2], "truncated"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (flip_middle, "wrong checksum"),
    ],
)
def test_damaged_weights(model, name, damage, cause):
    path = model.root / name
    path.write_bytes(damage(path.read_bytes()))
    assert_refused(model, path.parent, str(path), cause)


def test_a_hashed_file_with_other_line_endings(copy_of):
    model = copy_of("ja")
    for path in (model.bundle / "config.json", model.checkpoint.with_name("token-manifest.json")):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
        assert_refused(model, path.parent, str(path), "line endings")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda saved: saved["model"][QKV][5, 7].fill_(torch.nan), (QKV, "NaN", "[5, 7]")),
        (lambda saved: saved["model"].update({"lm_head.weight": saved["model"]["lm_head.weight"] + 1}), ("untied",)),
        (lambda saved: saved["model"].pop(QKV), (QKV,)),
        (lambda saved: saved["model"].update({QKV: saved["model"][QKV].to(torch.int8)}), (QKV, "int8")),
        (lambda saved: saved["model"].update({QKV: saved["model"][QKV].to_sparse()}), ("sparse",)),
        (lambda saved: saved["model_config"].update(d_ff=128), ("[96, 64]", "[128, 64]")),
        (lambda saved: saved["model_config"].update(n_layers=1), ("blocks.1",)),
        (lambda saved: saved["model_config"].update(n_layers=10**9), ("n_layers", "1,000,000,000")),
        (lambda saved: saved["model_config"].update(d_model=32768, n_heads=64, n_layers=256), ("GB of memory",)),
        (lambda saved: saved["model_config"].update(n_heads=0), ("n_heads is 0",)),
        (lambda saved: saved["model_config"].update(n_heads=3), ("3 heads",)),
        (lambda saved: saved["model_config"].update(n_heads=True), ("whole number",)),
        (lambda saved: saved["model_config"].update(activation="gelu"), ("'gelu'", "'swiglu'")),
        (lambda saved: saved["model_config"].update(n_head=2), ("did you mean 'n_heads'",)),
        (lambda saved: saved["model_config"].pop("norm_eps"), ("norm_eps is missing",)),
        (lambda saved: saved["signatures"].update(windows=torch.ones(2)), ("signatures",)),
        (lambda saved: saved.update(architecture="tiny_gpt_v1"), ("tiny_gpt_v1",)),
        (lambda saved: saved.update(extra=Fraction(1, 3)), ("fractions.Fraction", "could run code")),
        (lambda saved: saved.pop("format"), ("names no format",)),
    ],
)
def test_bad_checkpoints(copy_of, change, words):
    model = copy_of("zh")
    edit(model.checkpoint, change)
    assert_refused(model, model.checkpoint, str(model.checkpoint), *words)


@pytest.mark.parametrize(
    ("language", "key", "value"),
    [
        ("ja", "status", "partial"),
        ("ja", "precision", "int8"),
        ("ja", "parameter_count", 5),
        ("ja", "tied_lm_head", False),
        ("ja", "special_ids", {"pad": 0, "unk": 1, "bos": 3, "eos": 2}),
        ("ja", "files", {}),
        ("ja", "source_audit", {"src/model.py": {"matches": False}}),
        ("zh", "vocab_size", 99),
        ("zh", "n_layers", 9),
        ("zh", "cache_shape", [9, 1, 6, 128, 64]),
        ("zh", "reserved_ids", {}),
        ("zh", "release_name", 1),
    ],
)
def test_a_manifest_that_disagrees(copy_of, language, key, value):
    model = copy_of(language)
    edit(model.bundle / "manifest.json", lambda manifest: manifest.update({key: value}))
    assert_refused(model, model.bundle, "manifest.json", key)


def test_a_bundle_holds_no_head_and_no_other_file(model):
    edit(model.bundle / "weights.pt", lambda state: state.update({"lm_head.weight": state["token_embedding.weight"]}))
    rehash(model.bundle)
    assert_refused(model, model.bundle, "lm_head.weight")
    (model.bundle / "notes.txt").touch()
    assert_refused(model, model.bundle, "notes.txt", "extra")


def test_another_tokenizer(model):
    path = model.checkpoint.with_name("tokenizer.model")
    path.write_bytes(tokenizer_bytes(model.language, vocab_size=1240))
    assert_refused(model, model.checkpoint, str(path), "1240", "1248")
    path.write_bytes(tokenizer_bytes(model.language, max_sentencepiece_length=3))
    assert_refused(model, model.checkpoint, str(path), "wrong checksum")


@pytest.mark.parametrize(
    ("language", "change", "word"),
    [
        ("ja", {"model_type": "bpe"}, "model_type"),
        ("ja", {"normalization_rule_name": "nmt_nfkc"}, "nmt_nfkc"),
        ("ja", {"remove_extra_whitespaces": True}, "remove_extra_whitespaces"),
        ("ja", {"bos_id": 3, "eos_id": 2}, "special_ids"),
        ("ja", {"pad_id": -1}, "special_ids"),
        ("ja", {"control_symbols": ("<CTX>",)}, "<0x00>"),
        ("zh", {"byte_fallback": False, "model_type": "unigram", "vocab_size": 1000}, "byte_fallback"),
        ("zh", {"control_symbols": (), "user_defined_symbols": ("<CTX>", "<READ>", "<OUT>", "\n")}, "control piece"),
    ],
)
def test_a_tokenizer_that_breaks_the_contract(tmp_path, language, change, word):
    sizes = {"vocab_size": change.get("vocab_size", vimeml.VOCAB_SIZE), "n_layers": 1}
    model = write_model(tmp_path, language, tokenizer=tokenizer_bytes(language, **change), **sizes)
    assert_refused(model, model.bundle, "tokenizer.model", word)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda manifest: manifest["input_sha256"].update({"old/tokenizer.model": "0"}), ("names 2 files",)),
        (lambda manifest: manifest["special_ids"].update(pad=9), ("special_ids",)),
    ],
)
def test_the_token_manifest(copy_of, change, words):
    model = copy_of("ja")
    edit(path := model.checkpoint.with_name("token-manifest.json"), change)
    assert_refused(model, model.checkpoint, str(path), "wrong checksum")
    edit(model.checkpoint, lambda saved: saved["signatures"].update(tokens=sha256(path)))
    assert_refused(model, model.checkpoint, str(path), *words)
    path.unlink()
    assert_refused(model, model.checkpoint, str(path), "no such file")


@pytest.mark.parametrize(
    ("language", "change", "word"),
    [
        ("ja", {"checkpoint_step": 7}, "1234"),
        ("ja", {"format": "vimeml_zh_v1_mac_preparation_reference_v1"}, "format"),
        ("ja", {"cases": {"bos": {"length": 1, "valid_prefix": 1}}}, "'short' is missing"),
        ("ja", {"cases": {"bos": {"length": 10**12, "valid_prefix": 1}}}, "1 to 128"),
        ("ja", {"cases": {"bos": {"length": 1, "valid_prefix": 0}}}, "valid_prefix"),
        ("zh", {"checkpoint_step": 7}, "1234"),
        ("zh", {"checkpoint_sha256": "0" * 64}, vimeml.TRAINING_SHA256),
        ("zh", {"tokenizer_sha256": "0" * 64}, "tokenizer_sha256"),
    ],
)
def test_a_reference_for_something_else(copy_of, language, change, word):
    model = copy_of(language)
    edit(model.reference / "reference.json", lambda index: index.update(change))
    assert_refused(model, model.bundle, "reference.json", word, reference=model.reference)


@pytest.mark.parametrize(
    ("name", "array", "word"),
    [
        ("long_kv_step_logits", None, "has no array"),
        ("bos_logits", np.zeros((1, 1, 7), np.float32), "[1, 1, 1248]"),
        ("bos_logits", np.full((1, 1, 1248), np.nan, np.float32), "not finite"),
        ("bos_input_ids", np.int32([[1248]]), "1247"),
        ("bos_input_ids", np.array([[2]], object), "object"),
    ],
)
def test_bad_reference_arrays(copy_of, name, array, word):
    model = copy_of("zh")
    with np.load(path := model.reference / "logits.npz") as saved:
        arrays = {key: value for key, value in {**saved, name: array}.items() if value is not None}
    np.savez(path, **arrays)
    assert_refused(model, model.bundle, str(path), name, word, reference=model.reference)


def test_a_missing_or_truncated_reference(model):
    assert_refused(model, model.bundle, "no such folder", reference=model.root / "nowhere")
    (path := model.reference / "logits.npz").write_bytes(path.read_bytes()[:9999])
    assert_refused(model, model.bundle, str(path), "truncated", reference=model.reference)
