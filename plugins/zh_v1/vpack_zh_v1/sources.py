"""VimeML's Chinese checkpoints and inference bundles."""

from pathlib import Path

import vpack
from vpack_zh_v1 import contract

PIECES = vpack.PieceContract(contract.SPECIAL_IDS, contract.CONTROL_SYMBOLS, contract.USER_SYMBOLS)


def _examine(saved: vpack.SavedModel) -> vpack.Findings:
    record, config = saved.record, saved.config
    if not saved.is_folder:
        if not record.optional("deployment_only", bool):
            raise vpack.InputError(
                f"{saved.path}: a training checkpoint; export its deployment checkpoint with VimeML, and give that"
            )
        record.get("source_checkpoint_sha256", str)
    identity = record.get("tokenizer_identity.tokenizer_model_sha256", str)
    vpack.check_file(saved.tokenizer, identity, f"the tokenizer_identity of {saved.path.name}")
    record.expect("tokenizer_identity.vocab_size", config.vocab_size, "the tokenizer has")
    record.expect("tokenizer_identity.special_ids", PIECES.special_ids, "the tokenizer has")
    record.expect("tokenizer_identity.reserved_ids", PIECES.reserved_ids, "the tokenizer has")
    if saved.is_folder:
        record.expect("reserved_ids", PIECES.reserved_ids, "the tokenizer has")
        record.expect("vocab_size", config.vocab_size, "config.json gives")
        record.expect("n_layers", config.n_layers, "config.json gives")
        record.expect("cache_shape", list(config.cache_shape(config.context_length)), "config.json gives")
    return vpack.Findings(
        version=f"zh-v1-step{saved.details['checkpoint_step']}",
        details={
            "release_name": record.get("release_name", str),
            "checkpoint_epoch_index": record.optional("checkpoint_epoch_index" if saved.is_folder else "epoch", float),
        },
    )


FAMILY = vpack.Family(
    language=contract.LANGUAGE,
    architecture=contract.ARCHITECTURE,
    pieces=PIECES,
    rules=contract.RULES,
    starter=Path(__file__).with_name("starter"),
    format_prefix="vimeml_",
    checkpoint_format="vimeml_tiny_gpt_zh13",
    folder_format="vimeml_inference_bundle_zh_v1",
    examine=_examine,
    reference_format="vimeml_zh_v1_mac_preparation_reference_v1",
    reference_keys=("checkpoint_step", "checkpoint_sha256", "tokenizer_sha256"),
    reference_steps=("long",),
)
