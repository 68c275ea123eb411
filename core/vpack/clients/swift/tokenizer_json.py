"""The stages of a tokenizer.json. Each raises `InputError` with the name of what it cannot reproduce."""

import base64
import json
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
from tokenizers import normalizers, pre_tokenizers

from vpack.clients.swift.characters import changes, members, normal_form, scalar_set
from vpack.clients.swift.pattern import class_pattern, literal_pattern, regex_pattern
from vpack.clients.swift.sentence_piece import UNKNOWN_PENALTY
from vpack.clients.swift.stages import added_tokens, character_step, chars_map, fallback, piece_trie
from vpack.errors import InputError
from vpack.io.table import Content, int32s, strings
from vpack.tokenizer.spelling import BYTE_OF
from vpack.tokenizer.tokenizer_json import flat_steps

Step = Mapping[str, Any]
_FORMS = ("NFC", "NFD", "NFKC", "NFKD")
_BYTE_LEVEL_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_BYTES = {"bytes": {"alphabet": strings([letter.encode() for letter in sorted(BYTE_OF, key=BYTE_OF.__getitem__)])}}


def tokenizer_json_stages(engine: Any) -> Content:
    document = json.loads(engine.to_str())  # with every default filled in, and each score as the library parsed it
    rewrites = list(flat_steps(document["normalizer"]))
    splits = list(flat_steps(document["pre_tokenizer"]))
    # That scheme asks where a word stood before it was normalized, which the Swift library does not track.
    if any(step.get("prepend_scheme") == "first" for step in splits):
        for step in rewrites:
            if step["type"] not in (*_FORMS, "Lowercase"):
                raise InputError(f"a Metaspace with the prepend scheme 'first' after the normalizer {step['type']}")
    words = [token for token in document["added_tokens"] if not token["special"]]
    normalize = engine.normalizer.normalize_str if rewrites else str
    return {
        "raw_tokens": _added([token for token in words if not token["normalized"]]),
        "normalizers": [each for step in rewrites for each in _normalizers(step)],
        "normalized_tokens": _added(
            [word | {"content": normalize(word["content"])} for word in words if word["normalized"]]
        ),
        "pre_tokenizers": [each for step in splits for each in _pre_tokenizers(step)],
        "model": _model(
            document["model"], {token["content"] for token in document["added_tokens"] if token["special"]}
        ),
    }


def _added(tokens: list[Step]) -> Content | None:
    if not tokens:
        return None
    needs_words = any(token["single_word"] for token in tokens)
    return added_tokens(tokens, scalar_set(_spaces()), scalar_set(_word_characters() if needs_words else ""))


def _normalizers(step: Step) -> list[Content]:
    match kind := step["type"]:
        case "NFC" | "NFD" | "NFKC" | "NFKD":
            return [_unicode(kind)]
        case "Lowercase" | "StripAccents" | "Nmt":
            return [character_step(changes(getattr(normalizers, kind)().normalize_str))]
        case "BertNormalizer":
            return _bert(step)
        case "Replace":
            return [_replace(_pattern(step["pattern"]), step["content"])]
        case "Prepend":
            return [{"prepend": {"text": list(step["prepend"].encode())}}]
        case "Strip":
            return [{"strip": {side: scalar_set(_spaces() * step[f"strip_{side}"]) for side in ("left", "right")}}]
        case "ByteLevel":
            return [_BYTES]
        case "Precompiled":
            return [{"precompiled": {"map": chars_map(base64.b64decode(step["precompiled_charsmap"]))}}]
    raise InputError(f"the normalizer {kind}")


def _bert(step: Step) -> list[Content]:
    """BERT's normalizer works on single characters, except that it decomposes the text before it strips accents."""
    strips = step["lowercase"] if step["strip_accents"] is None else step["strip_accents"]
    before = normalizers.BertNormalizer(step["clean_text"], step["handle_chinese_chars"], False, False).normalize_str
    after = changes(normalizers.BertNormalizer(False, False, strips, step["lowercase"]).normalize_str)
    if not strips:
        return [character_step(changes(before)), character_step(after)]
    left = {old: new for old, new in after.items() if _normalized("NFD", old) == old}
    return [character_step(changes(before)), _unicode("NFD"), character_step(left)]


def _pre_tokenizers(step: Step) -> list[Content]:
    match kind := step["type"]:
        case "Split":
            return [_split(_pattern(step["pattern"]), step["behavior"], step["invert"])]
        case "ByteLevel":
            words = [_split(regex_pattern(_BYTE_LEVEL_WORDS), "Isolated")] if step["use_regex"] else []
            return [*[_prefix(" ")] * step["add_prefix_space"], *words, {"normalize": {"step": _BYTES}}]
        case "Metaspace":
            mark, scheme = step["replacement"], step["prepend_scheme"]
            return [
                {"normalize": {"step": _replace(literal_pattern(" "), mark)}},
                *[_prefix(mark, is_only_first=scheme == "first")] * (scheme != "never"),
                *[_split(literal_pattern(mark), "MergedWithNext")] * step["split"],
            ]
        case "WhitespaceSplit":
            return [_split(class_pattern(scalar_set(_spaces())), "Removed")]
        case "Punctuation":
            marks = scalar_set(_dropped_by(pre_tokenizers.Punctuation("removed")))
            return [_split(class_pattern(marks), step["behavior"])]
        case "BertPreTokenizer":
            parts: list[Step] = [{"type": "WhitespaceSplit"}, {"type": "Punctuation", "behavior": "Isolated"}]
            return [each for part in parts for each in _pre_tokenizers(part)]
        case "Whitespace":
            others = scalar_set([_word_characters(), _spaces()], is_inverted=True)
            return [_split(class_pattern(scalar_set(_word_characters()), others, is_run=True), "Removed", True)]
        case "Digits":
            digits = scalar_set(_split_from("a", pre_tokenizers.Digits()))
            return [_split(class_pattern(digits), "Isolated" if step["individual_digits"] else "Contiguous")]
        case "CharDelimiterSplit":
            return [_split(literal_pattern(step["delimiter"]), "Removed")]
    raise InputError(f"the pre-tokenizer {kind}")


def _model(model: Step, controls: set[str]) -> Content:
    kind, listed = model["type"], model["vocab"]
    ids = {text: token for token, (text, _) in enumerate(listed)} if kind == "Unigram" else listed
    named = model.get("unk_token")
    unknown = model["unk_id"] if kind == "Unigram" else ids.get(named)
    if kind not in ("Unigram", "WordPiece", "BPE"):
        raise InputError(f"the model {kind}")
    if unknown is None and (kind != "BPE" or named):
        raise InputError(f"a {kind} model without its unknown token")
    ids = {text: token for text, token in ids.items() if text not in controls}
    common = {"fallback": fallback(ids, unknown, model.get("byte_fallback", False))}
    if kind == "BPE":
        return {"byte_pairs": {"model": common | _byte_pairs(model, ids)}}
    common["pieces"] = piece_trie(ids)
    if kind == "Unigram":
        scores = np.array([score for _, score in listed], np.float64)
        return {
            "unigram": {"model": common | {"double_scores": scores, "unknown_score": scores.min() - UNKNOWN_PENALTY}}
        }
    prefix, longest = list(model["continuing_subword_prefix"].encode()), model["max_input_chars_per_word"]
    return {"word_piece": {"model": common | {"inner_prefix": prefix, "max_characters": min(longest, 2**31)}}}


def _byte_pairs(model: Step, ids: Mapping[str, int]) -> Content:
    for option in ("continuing_subword_prefix", "end_of_word_suffix"):
        if model[option]:
            raise InputError(f"a BPE model with the {option} {model[option]!r}")
    found = sorted(
        (ids[left], ids[right], rank, ids[left + right]) for rank, (left, right) in enumerate(model["merges"])
    )
    lefts, rights, ranks, results = np.array(found, np.int32).reshape(-1, 4).T
    return {
        "pieces": piece_trie({text: token for text, token in ids.items() if model["ignore_merges"] or len(text) == 1}),
        "takes_whole_words": model["ignore_merges"],
        "starts": int32s(np.searchsorted(lefts, range(lefts.max(initial=0) + 2))),
        "rights": rights,
        "ranks": ranks,
        "results": results,
        "fuses_unknown": model["fuse_unk"],
    }


def _pattern(pattern: Mapping[str, str]) -> Content:
    return regex_pattern(pattern["Regex"]) if "Regex" in pattern else literal_pattern(pattern["String"])


def _replace(pattern: Content, text: str) -> Content:
    return {"replace": {"pattern": pattern, "with": list(text.encode())}}


def _split(pattern: Content, behavior: str, is_inverted: bool = False) -> Content:
    return {"split": {"pattern": pattern, "behavior": behavior, "is_inverted": is_inverted}}


def _prefix(text: str, is_only_first: bool = False) -> Content:
    return {"prefix": {"text": list(text.encode()), "is_only_first": is_only_first}}


@cache
def _unicode(form: str) -> Content:
    return {"unicode": {"form": normal_form(form, _normalized)}}


def _normalized(form: str, text: str) -> str:
    return str(getattr(normalizers, form)().normalize_str(text))


def _words_of(splitter: Any, text: str) -> list[str]:
    return [word for word, _ in splitter.pre_tokenize_str(text)]


def _dropped_by(splitter: Any) -> str:
    return members(lambda text: "".join(_words_of(splitter, text)) != text)


def _split_from(start: str, splitter: Any) -> str:
    """Find the characters that begin a new word after `start`."""
    return members(lambda text: len(_words_of(splitter, start + text)) > 1)


@cache
def _spaces() -> str:
    return _dropped_by(pre_tokenizers.WhitespaceSplit())


@cache
def _word_characters() -> str:
    return _split_from(".", pre_tokenizers.Whitespace())
