"""The Japanese V2 line: VimeML's checkpoints and inference bundles, and Vime's V21 manifests and fixtures."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

import vpack
from vpack.contrib.vime import ModelLine, device_fixtures

LANGUAGE = "ja"
ARCHITECTURE = "tiny_gpt_v2"
SPECIAL_IDS = vpack.SpecialIds(pad=0, unk=1, bos=2, eos=3)

# The sizes of the released model, which the Vime client is written for.
SIZES = {"vocab_size": 16384, "context_length": 128, "d_model": 320, "n_heads": 5, "n_layers": 6, "d_ff": 832}
NORM_EPS = 1e-5

RULES = vpack.TextRules(
    sentence_ends="。！？!?",
    separators="、，,",
    forbidden_ids=(0, 1, 2),
    context_must_round_trip=True,
    sum_dtype="float64",
)
PIECES = vpack.PieceContract(SPECIAL_IDS)
TOKEN_MANIFEST = "token-manifest.json"
MODEL_CODE = ("model.py", "model_v2.py", "model_factory.py")

# A checkpoint does not say that it is the released V2.1, whose version the Vime client knows; its step and sizes do.
_RELEASED_STEP = 40000
MANIFESTS = {"stateless": "VimeLMManifestV21.json", "kv": "VimeLMManifestV21KV.json"}
PHRASES = 20
"""The client's tests expect exactly this many."""


def _examine(saved: vpack.SavedModel) -> vpack.Findings:
    signatures = "training_signatures" if saved.is_folder else "signatures"
    path = _find_token_manifest(saved)
    tokens = saved.record.get(f"{signatures}.tokens", str)
    record = vpack.check_file(path, tokens, f"{signatures}.tokens of {saved.path.name}")
    _check_tokenizer(vpack.Fields(vpack.read_json(path), path, "use the files that the model was trained with"), saved)
    # Only VimeML's source could confirm these hashes. They go into the provenance with the other signatures.
    saved.record.get(f"{signatures}.training_code", dict)
    for name, audit in (saved.record.optional("source_audit", dict) or {}).items():
        if _basename(name) in MODEL_CODE and isinstance(audit, dict) and audit.get("matches") is False:
            raise saved.record.error(f"source_audit says that {name} changed between training and export")
    step = saved.details["checkpoint_step"]
    is_released = step == _RELEASED_STEP and all(getattr(saved.config, key) == size for key, size in SIZES.items())
    version = f"{'2.1-extend5' if is_released else '2'}-step{step}"
    return vpack.Findings(version=version, files={path: record}, is_exact=is_released)


def _find_token_manifest(saved: vpack.SavedModel) -> Path:
    """Look beside the tokenizer, which `--tokenizer` may have put elsewhere, and then beside the checkpoint."""
    for path in (saved.tokenizer, saved.path):
        if path.with_name(TOKEN_MANIFEST).exists():
            return path.with_name(TOKEN_MANIFEST)
    raise vpack.InputError(
        f"{saved.path.with_name(TOKEN_MANIFEST)}: no such file, and only it ties the tokenizer to the checkpoint; "
        "put it beside the checkpoint or the tokenizer"
    )


def _check_tokenizer(manifest: vpack.Fields, saved: vpack.SavedModel) -> None:
    hashes = [value for key, value in manifest.get("input_sha256", dict).items() if _basename(key) == "tokenizer.model"]
    if len(hashes) != 1:
        raise manifest.error(f"input_sha256 names {len(hashes)} files called tokenizer.model, but must name one")
    vpack.check_file(saved.tokenizer, str(hashes[0]), TOKEN_MANIFEST)
    manifest.expect("special_ids", PIECES.special_ids, "the tokenizer has")


def _basename(path: object) -> str:
    return PureWindowsPath(str(path)).name  # either slash separates


def _documents(parts: vpack.DocumentParts, texts: vpack.FixtureTexts) -> list[vpack.Document]:
    graphs = [graph for graph in MANIFESTS if graph in parts.release.manifest.graphs]
    return [*_manifests(parts, graphs), *_fixtures(parts, graphs[0], texts)]


def _manifests(parts: vpack.DocumentParts, graphs: list[str]) -> Iterator[vpack.Document]:
    # The second name follows the first, which a config may have changed.
    first = PurePosixPath("Resources", parts.release.manifest.client_manifest)
    for graph, path in zip(graphs, (first, first.with_stem(first.stem + "KV")), strict=False):
        manifest = {
            "format": "vime_ios_lm_v2",
            **parts.header(),
            **parts.package(graph),
            **parts.compression(),
            "interface": parts.interface(graph),
            **(_kv_fields(parts) if graph == "kv" else {}),
            "graphs": parts.graphs(),
        }
        yield vpack.Document.json(str(path), manifest)


def _kv_fields(parts: vpack.DocumentParts) -> dict[str, Any]:
    version, recipe = parts.release.manifest.model_version, parts.release.manifest.recipe
    return {
        "format": "vime_ios_lm_v2_kv_v1",
        "model_version": version.removesuffix("-v1") + "-kv-v1" if version.endswith(f"-{recipe}-v1") else version,
        **parts.cache(),
        "stateless_alignment_sha256": parts.gates_sha256(),
        "policy": "Each call returns whole new caches and leaves its inputs alone, so branches may share a snapshot.",
    }


def _fixtures(parts: vpack.DocumentParts, graph: str, texts: vpack.FixtureTexts) -> Iterator[vpack.Document]:
    manifest, model, pools = parts.release.manifest, parts.metadata(graph), parts.score(graph, texts.scoring)
    client = {
        "format": "vime_client_fixtures_v2",
        "model": model,
        "tokenization": parts.tokenization(texts.tokenization),
        "scoring": [pool.row() for pool in pools],
        "phrases": _phrases(parts, graph, texts),
    }
    yield vpack.Document.json(manifest.client_fixtures, client)
    yield device_fixtures(parts.release, model, pools)


def _phrases(parts: vpack.DocumentParts, graph: str, texts: vpack.FixtureTexts) -> list[dict[str, Any]]:
    """Find the best phrase for twenty prompts. If a weak model finds none for some, scoring contexts replace them."""
    waiting = list(dict.fromkeys([*texts.prompts, *(pool.context for pool in texts.scoring if pool.context)]))
    rows: list[dict[str, Any]] = []
    empty_rows = []
    while prompts := waiting[: PHRASES - len(rows)]:
        del waiting[: len(prompts)]
        for prompt, phrases in zip(prompts, parts.phrases(graph, prompts), strict=True):
            if phrases:
                text, ids, total = phrases[0].text, phrases[0].token_ids, phrases[0].log_probability_sum
                rows.append({"prompt": prompt, "firstText": text, "firstIDs": ids, "firstSum": total})
            else:
                empty_rows.append({"prompt": prompt, "firstText": None, "firstIDs": None, "firstSum": None})
    return (rows + empty_rows)[:PHRASES]


FAMILY = vpack.Family(
    language=LANGUAGE,
    architecture=ARCHITECTURE,
    pieces=PIECES,
    rules=RULES,
    starter=Path(__file__).with_name("starter"),
    format_prefix="vimeml_",
    checkpoint_format="vimeml_tiny_gpt_v2",
    folder_format="vimeml_inference_bundle_v2",
    folder_extras=(TOKEN_MANIFEST,),
    examine=_examine,
    reference_format="vimeml_v2_mac_preparation_reference_v1",
    reference_keys=("checkpoint_step",),
)


LINE = ModelLine(
    family=FAMILY,
    released={**SIZES, "norm_eps": NORM_EPS},
    packages={
        "stateless": "TinyJapaneseV21",
        "kv": "TinyJapaneseV21KV",
        "rank": "TinyJapaneseV21Rank",
        "batch": "TinyJapaneseV21Batch",
        "merged": "TinyJapaneseV21Merged",
    },
    tokenizer="VimeJapaneseTokenizerV2.model",
    manifests=MANIFESTS,
    fixtures="VimeLMFixturesV21.json",
    renamed_inputs={"kv": {"position": "cache_length"}},
    replaced_by="ja-v6",
    documents=_documents,
)
