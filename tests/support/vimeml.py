"""Small models in VimeML's formats, with a forward pass in float64 NumPy that shares nothing with vpack."""

import functools
import hashlib
import io
import json
import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import sentencepiece
import torch

import vpack_ja_v2
import vpack_zh_v1
from vpack_ja_v2 import texts as ja_texts
from vpack_zh_v1 import texts as zh_texts

PLUGINS = {"ja": vpack_ja_v2, "zh": vpack_zh_v1}
TEXTS = {"ja": ja_texts.read_texts(), "zh": zh_texts.read_texts()}
ARCHITECTURES = {"ja": "tiny_gpt_v2", "zh": "tiny_gpt_zh13"}
GENERATIONS = {"ja": "v2", "zh": "zh_v1"}
SPECIAL_IDS = {"pad": 0, "unk": 1, "bos": 2, "eos": 3}
RESERVED_IDS = {"<CTX>": 4, "<READ>": 5, "<OUT>": 6, "\n": 7}
# The lines that Vime ships have the Chinese formats, whatever their language.
CURRENT = {"zh-v2": "vimeml-zh-v2-20m", "ja-v6": "vimeml-ja-v6-20m"}
VOCAB_SIZE, STEP = 1248, 1234
TRAINING_SHA256 = hashlib.sha256(b"the training checkpoint").hexdigest()


@functools.cache
def tokenizer_bytes(language, **changes):
    """A tokenizer with the language's settings, but for `changes`."""
    settings = {
        "model_type": "unigram",
        "vocab_size": VOCAB_SIZE,
        "byte_fallback": True,
        "normalization_rule_name": "identity",
        "add_dummy_prefix": False,
        "remove_extra_whitespaces": False,
        "character_coverage": 0.9995,
        **{f"{name}_id": token for name, token in SPECIAL_IDS.items()},
    }
    if language == "zh":
        settings |= {"control_symbols": ("<CTX>", "<READ>", "<OUT>"), "user_defined_symbols": ("\n",)}
    settings = {key: list(value) if isinstance(value, tuple) else value for key, value in (settings | changes).items()}
    model, texts = io.BytesIO(), TEXTS[language]
    lines = [*texts.quality, *(pool.context + text for pool in texts.scoring for text in pool.candidates)]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=model, num_threads=1, minloglevel=2, **settings
    )
    return model.getvalue()


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))


def write(path, value):
    path.write_text(json.dumps(value, ensure_ascii=False, indent=1) + "\n", encoding="utf-8")


def edit(path, change):
    """Let `change` alter the dict in a JSON or torch file."""
    value = torch.load(path) if path.suffix == ".pt" else read(path)
    change(value)
    torch.save(value, path) if path.suffix == ".pt" else write(path, value)


def rehash(bundle):
    """Make a bundle's manifest list its files as they now are."""
    files = [path for path in sorted(bundle.iterdir()) if path.name != "manifest.json"]
    listed = {path.name: {"bytes": path.stat().st_size, "sha256": sha256(path)} for path in files}
    edit(bundle / "manifest.json", lambda manifest: manifest.update(files=listed))


@dataclass(frozen=True)
class Model:
    """A model, and the folders under `root` that `write_model` put it in."""

    language: str
    root: Path
    config: dict
    weights: dict
    tokenizer: bytes

    @property
    def checkpoint(self):
        return self.root / "checkpoint" / "deployment.pt"

    @property
    def bundle(self):
        return self.root / "bundle"

    @property
    def reference(self):
        return self.root / "reference"

    def encode(self, text):
        return sentencepiece.SentencePieceProcessor(model_proto=self.tokenizer).encode(text)

    def logits(self, ids):
        """[T, V] for one sequence."""
        weights = {name.removesuffix(".weight"): array.astype(np.float64) for name, array in self.weights.items()}
        length, heads = len(ids), self.config["n_heads"]

        def norm(x, name):
            return weights[name] * x / np.sqrt(np.mean(x**2, axis=1, keepdims=True) + self.config["norm_eps"])

        x = weights["token_embedding"][list(ids)] + weights["position_embedding"][:length]
        for layer in range(self.config["n_layers"]):
            at = f"blocks.{layer}."
            fused = norm(x, at + "attention_norm") @ weights[at + "attention.qkv"].T
            query, key, value = fused.reshape(length, 3, heads, -1).transpose(1, 2, 0, 3)
            scores = query @ key.transpose(0, 2, 1) / np.sqrt(query.shape[-1])
            shares = np.tril(np.exp(scores - scores.max(axis=2, keepdims=True)))
            mixed = (shares / shares.sum(axis=2, keepdims=True)) @ value
            x = x + np.hstack(mixed) @ weights[at + "attention.projection"].T
            gate, up = (norm(x, at + "ffn_norm") @ weights[at + name].T for name in ("ffn.gate", "ffn.up"))
            x = x + (gate / (1 + np.exp(-gate)) * up) @ weights[at + "ffn.down"].T
        return norm(x, "final_norm") @ weights["token_embedding"].T

    def log_probabilities(self, ids):
        """[T, V]: row t is the distribution of the token after ids[t]."""
        logits = self.logits(ids)
        return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))


def write_model(root, language, seed=0, tokenizer=None, **sizes):
    """Write checkpoint/, bundle/ and reference/ under `root`."""
    config = {
        "vocab_size": VOCAB_SIZE,
        "context_length": 128,
        "d_model": 64,
        "n_heads": 2,
        "n_layers": 2,
        "d_ff": 96,
        "dropout": 0.0,
        "norm": "rmsnorm",
        "norm_eps": 1e-5,
        "activation": "swiglu",
        "bias": False,
        "tie_embeddings": True,
        "position_embedding": "learned",
        **sizes,
    }
    model = Model(language, root, config, _weights(config, seed), tokenizer or tokenizer_bytes(language))
    for folder in (model.checkpoint.parent, model.bundle, model.reference):
        folder.mkdir(parents=True)
    identity = _write_tokenizer(model, model.checkpoint.parent)
    _write_checkpoint(model, identity)
    _write_bundle(model, identity)
    _write_reference(model)
    return model


def write_current_model(root, line, **options):
    """Write zh-v2 or ja-v6 like `write_model`. ja-v6 also gets kana-index.json, of its pieces in kana."""
    reserved = {"control_symbols": ("<CTX>", "<READ>", "<OUT>"), "user_defined_symbols": ("\n",)}
    model = write_model(root, "zh", tokenizer=tokenizer_bytes(line[:2], **reserved), **options)

    def rename(record):
        del record["tokenizer_identity"]["reserved_ids"]
        record.update(release_name=CURRENT[line], **({"reserved_ids": {}} if "files" in record else {"epoch": None}))

    edit(model.checkpoint, rename)
    edit(model.bundle / "manifest.json", rename)
    if line == "ja-v6":
        pieces, by_reading = sentencepiece.SentencePieceProcessor(model_proto=model.tokenizer), {}
        for token in range(264, VOCAB_SIZE):
            if re.fullmatch("[ぁ-ゖー]+", reading := hiragana(pieces.id_to_piece(token))):
                by_reading.setdefault(reading, []).append(token)
        metadata = {"tokenizer_sha256": sha256(model.bundle / "tokenizer.model"), "vocab_size": VOCAB_SIZE}
        index = {"format": "vimeml_ja_kana_index_v1", "max_len": max(map(len, by_reading)), "by_reading": by_reading}
        write(root / "kana-index.json", index | {"metadata": metadata})
    return replace(model, language=line[:2])


def hiragana(text):
    return "".join(chr(ord(letter) - 0x60) if "\u30a1" <= letter <= "\u30f6" else letter for letter in text)


def _weights(config, seed):
    random, width, inner = np.random.default_rng(seed), config["d_model"], config["d_ff"]
    layer = {"attention_norm": (width,), "attention.qkv": (3 * width, width), "attention.projection": (width, width)}
    layer |= {"ffn_norm": (width,), "ffn.gate": (inner, width), "ffn.up": (inner, width), "ffn.down": (width, inner)}
    shapes = {
        "token_embedding": (config["vocab_size"], width),
        "position_embedding": (config["context_length"], width),
        "final_norm": (width,),
        **{f"blocks.{index}.{name}": shape for index in range(config["n_layers"]) for name, shape in layer.items()},
    }

    def draw(shape):
        return random.uniform(0.7, 1.3, shape) if len(shape) == 1 else random.normal(0, shape[1] ** -0.5, shape)

    return {f"{name}.weight": draw(shape).astype(np.float32) for name, shape in shapes.items()}


def _write_tokenizer(model, folder):
    """Returns the checkpoint's keys that identify the tokenizer."""
    (folder / "tokenizer.model").write_bytes(model.tokenizer)
    digest = sha256(folder / "tokenizer.model")
    if model.language == "zh":
        identity = {"tokenizer_model_sha256": digest, "vocab_size": model.config["vocab_size"]}
        return {
            "signatures": {"tokens": TRAINING_SHA256, "code": TRAINING_SHA256},
            "release_name": "small-zh",
            "tokenizer_identity": identity | {"special_ids": SPECIAL_IDS, "reserved_ids": RESERVED_IDS},
        }
    inputs = {"data/train.txt": TRAINING_SHA256, "C:\\runs\\ja\\tokenizer.model": digest}
    write(folder / "token-manifest.json", {"special_ids": SPECIAL_IDS, "input_sha256": inputs})
    code = {"model_v2.py": TRAINING_SHA256}
    return {"signatures": {"tokens": sha256(folder / "token-manifest.json"), "training_code": code}}


def _write_checkpoint(model, identity):
    state = {name: torch.from_numpy(array) for name, array in model.weights.items()}
    saved = {
        "format": f"vimeml_{ARCHITECTURES[model.language]}",
        "architecture": ARCHITECTURES[model.language],
        "model": {**state, "lm_head.weight": state["token_embedding.weight"]},
        "model_config": model.config,
        "step": STEP,
        "deployment_only": True,
        "source_checkpoint_sha256": TRAINING_SHA256,
    }
    torch.save(saved | identity, model.checkpoint)


def _write_bundle(model, identity):
    config = model.config
    _write_tokenizer(model, model.bundle)
    write(model.bundle / "config.json", config)
    torch.save({name: torch.from_numpy(array) for name, array in model.weights.items()}, model.bundle / "weights.pt")
    manifest = {
        "format": f"vimeml_inference_bundle_{GENERATIONS[model.language]}",
        "status": "complete",
        "architecture": ARCHITECTURES[model.language],
        "precision": "fp32",
        "parameter_count": sum(array.size for array in model.weights.values()),
        "special_ids": SPECIAL_IDS,
        "checkpoint_sha256": TRAINING_SHA256,
        "deployment_checkpoint_sha256": sha256(model.checkpoint),
        "checkpoint_step": STEP,
        "training_signatures": identity["signatures"],
        "tied_lm_head": True,
    }
    if model.language == "zh":
        heads = config["n_heads"]
        manifest |= {key: identity[key] for key in ("release_name", "tokenizer_identity")}
        manifest |= {key: config[key] for key in ("vocab_size", "n_layers")} | {"reserved_ids": RESERVED_IDS}
        manifest["cache_shape"] = [config["n_layers"], 1, heads, config["context_length"], config["d_model"] // heads]
    write(model.bundle / "manifest.json", manifest)
    rehash(model.bundle)


def _write_reference(model):
    limit = model.config["context_length"]
    long = [2, *np.random.default_rng(1).integers(8, model.config["vocab_size"], limit - 1).tolist()]
    short, rest = long[:16], limit - 16
    cases = {"bos": [2], "short": short, "long": long, "right_pad": short + [0] * rest}
    cases["changed_future"] = short + long[1 : rest + 1]
    arrays, sizes = {}, {}
    for name, ids in cases.items():
        arrays[f"{name}_input_ids"] = np.int32([ids])
        arrays[f"{name}_logits"] = np.float32([model.logits(ids)])
        sizes[name] = {"length": len(ids), "valid_prefix": 16 if name in ("right_pad", "changed_future") else len(ids)}
    index = {"format": f"vimeml_{GENERATIONS[model.language]}_mac_preparation_reference_v1", "checkpoint_step": STEP}
    if model.language == "zh":
        arrays["long_kv_step_logits"] = arrays["long_logits"]
        index |= {"checkpoint_sha256": TRAINING_SHA256, "tokenizer_sha256": sha256(model.bundle / "tokenizer.model")}
    write(model.reference / "reference.json", index | {"cases": sizes})
    np.savez(model.reference / "logits.npz", **arrays)
