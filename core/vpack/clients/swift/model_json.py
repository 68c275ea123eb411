"""model.json: the shapes, names and rules of one release, as Manifest.swift reads them."""

import io
from collections.abc import Mapping
from itertools import zip_longest
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from vpack.clients.swift.characters import white_space
from vpack.graphs import GRAPHS
from vpack.inference import completer, cursor, speller
from vpack.inference.encoder import LINE_BREAKS, MAX_CHARACTERS_PER_TOKEN, TextEncoder
from vpack.inference.scorer import MAX_CANDIDATES
from vpack.io.folders import LEXICON_TABLE
from vpack.io.hashes import sha256_json
from vpack.io.table import Content, checksum, code_points
from vpack.release.folder import Release
from vpack.release.footprint import Estimator
from vpack.types import Axis, ReadingPrompt, TensorSpec
from vpack.types.language import Template

FORMAT, VERSION = "vpack_swift_model", 2
TOKENIZER_TABLE, WORD_TABLE = "tokenizer.table", "words.table"


def model_json(
    name: str, release: Release, models: Mapping[str, str], estimator: Estimator, tables: Mapping[str, bytes]
) -> Content:
    """`models` has the path in the release of each graph's model, and `tables` the files that go beside this one."""
    config, (ranking, completion) = release.manifest.config, estimator.graphs
    cache = {
        "layers": config.n_layers,
        "heads": config.n_kv_heads,
        "slots": config.context_length,
        "width": config.head_dim,
    }
    keeps_cache = any(GRAPHS[graph].keeps_cache for graph in models)
    lexicon = LEXICON_TABLE if completion and release.manifest.lexicon else None
    checksums = {name: _checksum(io.BytesIO(content)) for name, content in tables.items()}
    if lexicon:
        checksums[lexicon] = _file_checksum(release.root / lexicon)
    search = {
        "graph": completion,
        "words": WORD_TABLE,
        "lexicon": lexicon,
        "max_count": completer.MAX_COUNT,
        "max_tokens": cursor.MAX_TOKENS,
        "max_typed": cursor.MAX_TYPED,
        "max_searched": cursor.MAX_SEARCHED,
        "max_digits": cursor.MAX_DIGITS,
        "look_back": cursor.LOOK_BACK,
        "width": speller.WIDTH,
        "margin": speller.MARGIN,
    }
    conversion = release.manifest.conversion if lexicon else None
    needed = {
        "completion": completion,
        "lexicon": lexicon,
        "readings": release.manifest.text_rules.reading_prompt,
        "conversion": conversion,
    }
    sizes = [
        {key: getattr(each, key) for key in ("tokens_per_call", "predictions", "total")} for each in estimator.choices
    ]
    return {
        "format": FORMAT,
        "format_version": VERSION,
        # A library refuses a model with a feature that it does not know, as it would ignore that feature's keys.
        "features": [*models, *(feature for feature, part in needed.items() if part)],
        "name": name,
        "model_version": release.manifest.model_version,
        "provenance": release.manifest.provenance,
        "vocab_size": config.vocab_size,
        "context_length": config.context_length,
        "cache": cache if keeps_cache else None,
        "memory": {"budget": release.manifest.memory_budget, "load": estimator.choices[0].load, "choices": sizes},
        "checksums": checksums,
        "tokenizer": TOKENIZER_TABLE,
        "rules": _rules(release.encoder),
        "ranking_graph": ranking,
        "completion": search if completion else None,
        "conversion": conversion,
        "graphs": {graph: _graph(release, graph, path, estimator) for graph, path in models.items()},
    }


def _rules(encoder: TextEncoder) -> Content:
    rules = encoder.rules
    return {
        "start": encoder.start,
        "opening": encoder.possible_opening,
        "strange_line_breaks": None if encoder.knows_line_breaks else code_points(LINE_BREAKS),
        "sums_in_float32": rules.sum_dtype == "float32",
        "max_candidates": MAX_CANDIDATES,
        "max_characters_per_token": MAX_CHARACTERS_PER_TOKEN,
        "cut_characters": encoder.character_step,
        "cut_tokens": encoder.cut_step,
        "reading_prompt": rules.reading_prompt and _reading_prompt(rules.reading_prompt),
    }


def _reading_prompt(prompt: ReadingPrompt) -> Content:
    def parts(template: Template) -> list[Content]:
        return [{part: {}} if isinstance(part, str) else {"token": {"id": part}} for part in template]

    def mapped(texts: tuple[str, str]) -> Content:
        return {"pairs": {ord(old): code_points(new) for old, new in zip_longest(*texts, fillvalue="")}}

    return {
        "template": parts(prompt.template),
        "without_context": parts(prompt.without_context or prompt.template),
        "end_ids": prompt.end_ids,
        "lm_weight": prompt.lm_weight,
        "context_characters": prompt.context_characters,
        "context_after": code_points(prompt.context_after),
        "spaces": code_points(white_space()),
        "context_map": mapped(prompt.context_map),
        "reading_map": mapped(prompt.reading_map),
    }


def _graph(release: Release, graph: str, model: str, estimator: Estimator) -> Content:
    manifest = release.manifest
    entry = manifest.graphs[graph]
    in_package = [
        name for other in manifest.graphs.values() if other.path == entry.path for name in other.functions.values()
    ]

    def tensor(spec: TensorSpec) -> Content:
        shape = [size.name if isinstance(size, Axis) else size for size in spec.shape]
        return {"role": spec.name, "name": entry.renamed_inputs.get(spec.name, spec.name), "shape": shape}

    def function(role: str) -> Content:
        signature = release.runner(graph).promised(role)
        return {
            "name": None if in_package == ["main"] else entry.functions[role],
            "load_bytes": estimator.loads.get((graph, role)),
            "axes": {
                size.name: size.high for spec in signature.inputs for size in spec.shape if isinstance(size, Axis)
            },
            "inputs": list(map(tensor, signature.inputs)),
            "outputs": list(map(tensor, signature.outputs)),
        }

    # Not its JSON, which Apple's tools rewrite.
    summed = (name for name in manifest.files_under(model) if not name.endswith(".json"))
    return {
        "model": PurePosixPath(model).name,
        "is_compiled": model != entry.path,
        "sha256": sha256_json(manifest.files_under(model)),
        "checksums": {name: _file_checksum(release.root / model / name) for name in summed},
        "functions": {role: function(role) for role in entry.functions},
    }


def _file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return _checksum(file)


def _checksum(file: BinaryIO) -> str:
    return "-".join(f"{number:x}" for number in (*checksum(file), file.tell()))
