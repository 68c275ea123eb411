"""Read a Hugging Face model as a bundle, with transformers' forward pass as the reference to compare with.

The cheap checks come first, and the weights last.
"""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from vpack.errors import InputError
from vpack.extras import require_hf_extra
from vpack.io.hashes import hash_file, sha256_json
from vpack.io.stamps import stamps_of
from vpack.io.text import read_json, read_text
from vpack.sources.hugging_face.families import read_config
from vpack.sources.hugging_face.hub import CONFIG, Checkpoint, open_folder, open_hub
from vpack.sources.hugging_face.lora import Adapter
from vpack.sources.hugging_face.original import SavedCheckpoint
from vpack.sources.hugging_face.tensor_names import WeightMapper
from vpack.sources.hugging_face.tensors import read_tensors, weight_files
from vpack.sources.hugging_face.two_tokenizers import require_agreement
from vpack.sources.weights import HEAD, require_memory, require_vocabulary
from vpack.tokenizer.files import (
    ADDED_TOKENS,
    JSON,
    PIECE_FILES,
    TOKENIZER_FILES,
    kind_of,
    tokenizer_names,
    tokenizer_paths,
)
from vpack.tokenizer.resolve import resolve_tokenizer
from vpack.tokenizer.sentence_piece import SentencePiece
from vpack.tokenizer.settings import named_token
from vpack.tokenizer.spelling import LINE_BREAK_BYTE
from vpack.tokenizer.tokenizer_json import TokenizerJson
from vpack.types import Array, Bundle, Original, Provenance, Source, TextRules

CARD, GENERATION = "README.md", "generation_config.json"
_REMEDY = "use the config.json that came with the weights, and save no other model's tensors with them"
_MAX_MEAN_ROW_SHARE = 0.5


def read_hugging_face(source: Source) -> Bundle:
    require_hf_extra(source)
    checkpoint = open_folder(source.path or Path()) if source.hub is None else open_hub(source.hub)
    settings = read_json(config_path := checkpoint.fetch(CONFIG))
    family, config = read_config(settings, checkpoint.label(CONFIG))
    require_memory(config, checkpoint.origin)
    names, mapper = weight_files(checkpoint), WeightMapper(family.names, config)
    adapter = Adapter.read(checkpoint, mapper)

    configs = {config_path: settings} | {path: read_json(path) for path in _optional(checkpoint, GENERATION)}
    tokenizer_files, end_ids = _tokenizer_files(checkpoint, source), _end_ids(configs)
    # Old checkpoints such as GPT-2 name their end token only in config.json.
    resolved = resolve_tokenizer(tokenizer_files, settings, config.vocab_size, next(iter(end_ids), None))
    require_vocabulary(tokenizer := resolved.tokenizer, config, tokenizer_files[0], padded=True)
    if isinstance(tokenizer, TokenizerJson) and not (source.tokenizer and source.tokenizer.is_file()):
        beside = open_folder(source.tokenizer) if source.tokenizer else checkpoint
        for path in (path for name in PIECE_FILES for path in _optional(beside, name)):
            require_agreement(tokenizer, tokenizer_files[0], path, config.vocab_size)
    stop_ids, stop_notes = _stop_ids(end_ids, tokenizer)
    cards = _optional(checkpoint, CARD)

    paths = [checkpoint.fetch(name) for name in names]
    tensors = adapter.merged(read_tensors(paths), mapper) if adapter else read_tensors(paths)
    weights = mapper.map(tensors, checkpoint.origin, _REMEDY)
    head_notes = _centre_head(weights)
    read = (*configs, *tokenizer_files, *paths, *(adapter.paths if adapter else ()))
    files = {path: hash_file(path) for path in (*read, *cards)}
    # Beside a tokenizer.json, added_tokens.json repeats it, and pinned hashes were made without it.
    repeated = ADDED_TOKENS if kind_of(tokenizer_files[0]) == JSON else None
    hashes = dict(sorted((path.name, files[path].sha256) for path in read if path.name != repeated))
    saved = SavedCheckpoint(settings, paths, mapper, adapter, stamps_of(paths))
    return Bundle(
        config=config,
        weights=weights,
        tokenizer=tokenizer,
        provenance=_provenance(checkpoint, settings["model_type"], hashes, _licence(cards[0]) if cards else None),
        sha256=sha256_json(hashes),
        files=files,
        rules=TextRules(
            forbidden_ids=tuple(range(tokenizer.vocab_size, config.vocab_size)),  # padding rows have no text
            stop_ids=stop_ids,
            # Llama's tokenizer has only a byte for a line break, yet such models are trained on whole documents.
            knows_line_breaks=LINE_BREAK_BYTE in map(tokenizer.piece, tokenizer.encode("a\nb")) or None,
        ),
        compared="log_probabilities",
        original=Original("transformers", saved.load, partial(saved.load, fp64=True)),
        source_tokenizer=resolved.source,
        notes=(*resolved.notes, *stop_notes, *head_notes, *([adapter.note] if adapter else [])),
    )


def _optional(checkpoint: Checkpoint, name: str) -> list[Path]:
    return [checkpoint.fetch(name)] if name in checkpoint.names else []


def _centre_head(weights: dict[str, Array]) -> list[str]:
    """Take the mean row out of an untied head that consists mostly of it, as Pythia's does, and say so.

    That row adds one number to all of a position's logits and changes no probability, but rounding spends bits on it.
    """
    if (head := weights.get(HEAD)) is None:
        return []
    mean = head.mean(0, dtype=np.float64)
    if np.square(mean).sum() <= _MAX_MEAN_ROW_SHARE * np.square(head).sum(dtype=np.float64) / len(head):
        return []
    head -= mean.astype(np.float32)
    return ["The head's rows were centred: the probabilities are the source's, but each position's logits are shifted."]


def _provenance(checkpoint: Checkpoint, family: str, hashes: Mapping[str, str], licence: str | None) -> Provenance:
    details: dict[str, Any] = {"files": hashes}
    # A folder's name varies from host to host, so a local model is named by its family and its hash.
    version = f"{family}-{(sha256 := sha256_json(hashes))[:8]}"
    if checkpoint.repository and checkpoint.revision:
        details = {"repository": checkpoint.repository, "revision": checkpoint.revision} | details
        version = f"{checkpoint.repository.rpartition('/')[2]}-{checkpoint.revision[:8]}"
    return Provenance(architecture=family, version=version, sha256=sha256, licence=licence, details=details)


def _tokenizer_files(checkpoint: Checkpoint, source: Source) -> list[Path]:
    if source.tokenizer:
        return tokenizer_paths(source.tokenizer)
    if not (fetched := [*map(checkpoint.fetch, tokenizer_names(checkpoint.names))]):
        raise InputError(
            f"{checkpoint.origin}: has no {' or '.join(TOKENIZER_FILES)}; save the tokenizer beside the model "
            "with transformers' save_pretrained, or name one with --tokenizer"
        )
    return tokenizer_paths(fetched[0])


def _end_ids(configs: Mapping[Path, Mapping[str, Any]]) -> dict[int, str]:
    """Map each EOS id to the first file that has it. Chat models have several: one ends a turn, one a document."""
    found: dict[int, str] = {}
    for path, config in configs.items():
        stated = config.get("eos_token_id")
        for token in stated if isinstance(stated, list) else [stated]:
            if type(token) is int and token >= 0:
                found.setdefault(token, path.name)
    return found


def _stop_ids(
    end_ids: Mapping[int, str], tokenizer: SentencePiece | TokenizerJson
) -> tuple[tuple[int, ...], list[str]]:
    """Keep the further end tokens that can be right, with a note on each of the others."""
    kept, notes = [], []
    for token, name in end_ids.items():
        if token >= tokenizer.vocab_size:
            notes.append(f"{name} gives eos_token_id {token}, which the tokenizer does not have; it is not used.")
        elif token != tokenizer.special.eos:
            if tokenizer.special.eos is None or tokenizer.piece(token) != named_token(tokenizer.settings, "bos_token"):
                kept.append(token)
            else:
                notes.append(f"{name} gives eos_token_id {token}, which is the tokenizer's BOS; it is not used.")
    return tuple(kept), notes


def _licence(card: Path) -> str | None:
    import yaml  # type: ignore[import-untyped, unused-ignore]  # in the `hf` extra

    try:
        front = re.match(r"\s*---[ \t]*\n(.*?)\n---", read_text(card), re.DOTALL)
        fields = yaml.load(front[1], yaml.BaseLoader) if front else None  # this loader builds only text and lists
    except (InputError, yaml.YAMLError, RecursionError):
        return None
    if not isinstance(fields, dict):
        return None
    stated = fields.get("license_name", "other") if fields.get("license") == "other" else fields.get("license")
    names = stated if isinstance(stated, list) else [stated]
    return ", ".join(name for name in names if isinstance(name, str)) or None
