"""VimeML's Japanese checkpoints and inference bundles."""

from pathlib import Path, PureWindowsPath

import vpack
from vpack_ja_v2 import contract

PIECES = vpack.PieceContract(contract.SPECIAL_IDS)
TOKEN_MANIFEST = "token-manifest.json"
MODEL_CODE = ("model.py", "model_v2.py", "model_factory.py")

# A checkpoint does not say that it is the released V2.1, whose version the Vime client knows; its step and sizes do.
_RELEASED_STEP = 40000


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
    is_released = step == _RELEASED_STEP and all(
        getattr(saved.config, key) == size for key, size in contract.SIZES.items()
    )
    return vpack.Findings(version=f"{'2.1-extend5' if is_released else '2'}-step{step}", files={path: record})


def _find_token_manifest(saved: vpack.SavedModel) -> Path:
    """Beside the tokenizer, which `--tokenizer` may have put elsewhere, or else beside the checkpoint."""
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


FAMILY = vpack.Family(
    language=contract.LANGUAGE,
    architecture=contract.ARCHITECTURE,
    pieces=PIECES,
    rules=contract.RULES,
    starter=Path(__file__).with_name("starter"),
    format_prefix="vimeml_",
    checkpoint_format="vimeml_tiny_gpt_v2",
    folder_format="vimeml_inference_bundle_v2",
    folder_extras=(TOKEN_MANIFEST,),
    examine=_examine,
    reference_format="vimeml_v2_mac_preparation_reference_v1",
    reference_keys=("checkpoint_step",),
)
