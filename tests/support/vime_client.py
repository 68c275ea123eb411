"""A model of the Vime keyboard, written from Vime's published formats alone. Of vpack it uses only the runtime."""

import hashlib
import json
from dataclasses import dataclass

import numpy as np
import sentencepiece

import vpack

PAD, UNK, BOS, EOS = range(4)
MARKERS = {4, 5, 6}
MAX_ROWS, MAX_ROW_TOKENS, SPARE_SLOTS = 16, 256, 16
VARIANT = {"name": "fp32kv", "kv": "fp32", "compute": "fp32"}
BATCH_RANGES = {"logits": [1, 16], "scored": [1, 16], "score": [1, 16], "prefix": [1, 1]}
COMPILED_FILES = {"analytics/coremldata.bin", "coremldata.bin", "metadata.json", "model.mil", "weights/weight.bin"}
KANA_INDEX = "VimeJapaneseKanaIndexV6.json"
RETIRED = {
    "VimeLMManifestV21.json",
    "VimeJapaneseTokenizerV2.model",
    "TinyJapaneseV21INT8.mlmodelc",
    "VimeLMManifestV42.json",
    "VimeJapaneseTokenizerV4.model",
    "TinyJapaneseV42INT8.mlmodelc",
    "VimeLMManifestZhV1.json",
    "VimeLMManifestZhV1KVBatchV3.json",
    "VimeLMManifestZhKVBatchV4-fp32kv.json",
    "TinyChineseKVBatchV4FP32KVINT8.mlmodelc",
    *(f"TinyChineseV1{graph}INT8.mlmodelc" for graph in ("", "KVChunk", "KVBatchV2", "KVBatchV3", "KVSequence")),
}


@dataclass(frozen=True)
class Shape:
    """The sizes that are constants in the keyboard's code."""

    layers: int = 9
    heads: int = 6
    head_width: int = 64
    vocabulary: int = 12288
    context: int = 128

    def cache(self, slots):
        return (self.layers, 1, self.heads, slots, self.head_width)


@dataclass(frozen=True)
class Line:
    model: str
    manifest: str
    format: str
    tokenizer: str


SHIPPED_SHAPE = Shape()
LINES = {
    "zh-v2": Line(
        "TinyChineseV2KVBatchV4FP32KVINT8.mlmodelc",
        "VimeLMManifestZhV2KVBatchV4-fp32kv.json",
        "vime_ios_lm_zh_kv_batch_v4",
        "VimeChineseTokenizerV1.model",
    ),
    "ja-v6": Line(
        "TinyJapaneseV6KVBatchV4FP32KVINT8.mlmodelc",
        "VimeLMManifestJaKVBatchV4-fp32kv.json",
        "vime_ios_lm_ja_kv_batch_v4",
        "VimeJapaneseTokenizerV6.model",
    ),
}
RESOURCES = {KANA_INDEX, *(name for line in LINES.values() for name in (line.model, line.manifest, line.tokenizer))}


class Refused(Exception):
    """The keyboard's build, the app or one of its tests would fail."""


def expect(what, found, wanted):
    if found != wanted:
        raise Refused(f"{what}: found {found!r}, wanted {wanted!r}")


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8-sig"))


def load_tokenizer(path, shape):
    pieces = sentencepiece.SentencePieceProcessor(model_proto=path.read_bytes())
    expect("piece count", pieces.get_piece_size(), shape.vocabulary)
    expect("special ids", [pieces.pad_id(), pieces.unk_id(), pieces.bos_id(), pieces.eos_id()], [PAD, UNK, BOS, EOS])
    return pieces


def preflight(folder, shape=SHIPPED_SHAPE):
    """Check the folder that holds both languages' resources, as the keyboard's build and the app do."""
    names = {path.name for path in folder.iterdir()}
    expect("retired resources", sorted(names & RETIRED), [])
    expect("missing resources", sorted(RESOURCES - names), [])
    expect("other resources", sorted(names - RESOURCES), [])
    for line in LINES.values():
        _check_manifest(folder, line)
        load_tokenizer(folder / line.tokenizer, shape)
    index = read_json(folder / KANA_INDEX)
    expect("the kana index's format", index["format"], "vimeml_ja_kana_index_v1")
    expect("the kana index has readings", bool(index["by_reading"]), True)


def _check_manifest(folder, line):
    manifest, compiled = read_json(folder / line.manifest), folder / line.model
    expect("format", manifest["format"], line.format)
    expect("tokenizer_sha256", manifest["tokenizer_sha256"], sha256(folder / line.tokenizer))
    graph = manifest["kv_batch_v4"]
    expect("resource", graph["resource"], line.model)
    expect("variant", {key: graph["variant"][key] for key in VARIANT}, VARIANT)
    expect("functions", {name: entry["batch_range"] for name, entry in graph["functions"].items()}, BATCH_RANGES)
    expect("atol and rtol", [graph["alignment_tolerance"][key] for key in ("atol", "rtol")], [3e-4, 3e-4])
    hashes = {path.relative_to(compiled).as_posix(): sha256(path) for path in compiled.rglob("*") if path.is_file()}
    expect("compiled files", set(hashes), COMPILED_FILES)
    expect("compiled_files_sha256", graph["compiled_files_sha256"], hashes)


def shared_length(first, second):
    pairs = enumerate(zip(first, second, strict=False))
    return next((at for at, (one, other) in pairs if one != other), min(len(first), len(second)))


class Client:
    """One loaded model. It keeps the last prefix that it computed, and counts its calls to the package."""

    def __init__(self, package, tokenizer, shape=SHIPPED_SHAPE):
        self.shape, self.pieces, self.calls = shape, load_tokenizer(tokenizer, shape), 0
        self._program, self._functions, self._kept = vpack.open_package(package), {}, []
        self._keys, self._values = np.zeros((2, *shape.cache(shape.context)), np.float32)

    def encode(self, text):
        """BOS and the text's ids, under the rules of the Chinese client, which are the stricter."""
        ids = [BOS, *self.pieces.encode(text)]
        expect("round trip", self.pieces.decode(ids[1:]), text)
        expect("markers in a text", MARKERS & set(ids), set())
        expect(f"{text!r} fits the context", len(ids) <= self.shape.context, True)
        return ids

    def keep(self, ids):
        """Have the keys and values of `ids` in the buffers. That is free if they start the last prefix computed."""
        start = shared_length(ids, self._kept)
        if start < len(ids):
            new = dict.fromkeys(("new_key", "new_value"), self.shape.cache(len(ids) - start))
            outputs = self._call("prefix", start, new, input_ids=np.int32([ids[start:]]))
            self._keys[..., start : len(ids), :] = outputs["new_key"]
            self._values[..., start : len(ids), :] = outputs["new_value"]
            self._kept = list(ids)

    def score_ids(self, prefix_ids, continuations):
        """The sum of log-probabilities of each continuation after `prefix_ids`."""
        *kept, last = prefix_ids
        self.keep(kept)
        waiting, sums = sorted(range(len(continuations)), key=lambda at: -len(continuations[at])), {}
        while waiting:
            width = len(continuations[waiting[0]])
            count = min(MAX_ROWS, MAX_ROW_TOKENS // width)
            batch, waiting = {at: continuations[at] for at in waiting[:count]}, waiting[count:]
            inputs = {
                "input_ids": np.int32([[last, *ids[:-1]] + [PAD] * (width - len(ids)) for ids in batch.values()]),
                "targets": np.int32([ids + [PAD] * (width - len(ids)) for ids in batch.values()]),
            }
            outputs = self._call("score", len(kept), {"target_logprobs": (len(batch), width)}, **inputs)
            for (at, ids), row in zip(batch.items(), outputs["target_logprobs"], strict=True):
                sums[at] = float(row[: len(ids)].sum(dtype=np.float64))
        return [sums[at] for at in range(len(continuations))]

    def score_text(self, context, candidate):
        """A candidate's score from its own first token that differs from the context's."""
        ids = self.encode(context + candidate)
        start = shared_length(ids, self.encode(context))
        return self.score_ids(ids[:start], [ids[start:]])[0]

    def step(self, prefix_ids, ids, allowed):
        """After the prefix and `ids`: all logits by `logits`, and the log-probabilities of `allowed` by `scored`."""
        self.keep(prefix_ids)
        empty = np.zeros(self.shape.cache(1), np.float32)
        inputs = {"input_ids": np.int32([ids]), "position": np.int32([0]), "key_cache": empty, "value_cache": empty}
        new = dict.fromkeys(("new_key", "new_value"), self.shape.cache(len(ids)))
        logits = self._call("logits", len(prefix_ids), new | {"logits": (1, self.shape.vocabulary)}, **inputs)["logits"]
        shapes = new | {"logsumexp": (1,), "allowed_logits": (1, len(allowed))}
        scored = self._call("scored", len(prefix_ids), shapes, allowed=np.int32(allowed), **inputs)
        return logits[0], scored["allowed_logits"][0] - scored["logsumexp"][0]

    def _call(self, name, length, shapes, **inputs):
        """Run a function after `length` kept tokens, passed as strided views whose last slots hold old values."""
        if name not in self._functions:
            self._functions[name] = self._program.function(name)
        slots = np.s_[..., : length + SPARE_SLOTS, :]
        prefix = {"prefix_key": self._keys[slots], "prefix_value": self._values[slots]}
        outputs = self._functions[name].run(inputs | prefix | {"prefix_length": np.int32([length])})
        self.calls += 1
        found = {key: (value.dtype.name, value.shape) for key, value in outputs.items()}
        expect(f"the outputs of {name}", found, {key: ("float32", shape) for key, shape in shapes.items()})
        return outputs


def replay_scores(client, rows):
    """The keyboard's test of the score fixture: the rows in file order, on one model that was just loaded."""
    for number, row in enumerate(rows, 1):
        before = client.calls
        by_ids = client.score_ids(row["prefix_ids"], row["continuation_ids"])
        expect(f"row {number}, calls", row["calls"], client.calls - before)
        by_texts = [client.score_text(row["context"], candidate) for candidate in row["candidates"]]
        for way, scores in (("ids", by_ids), ("texts", by_texts)):
            pairs = zip(scores, row["scores_package"], strict=True)
            expect(f"row {number}, scores by {way} that differ", [p for p in pairs if not abs(p[0] - p[1]) <= 1e-3], [])
