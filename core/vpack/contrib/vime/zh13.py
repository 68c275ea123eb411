"""VimeML's formats for the architecture `tiny_gpt_zh13`, which Chinese and Japanese models both have."""

from functools import partial

from vpack.contrib.vime.family import Family, Findings, SavedModel
from vpack.contrib.vime.tokenizer_contract import PieceContract
from vpack.errors import InputError
from vpack.io.hashes import check_file
from vpack.types import ReadingPrompt, SpecialIds, TextRules

__all__ = ["PIECES", "PROMPT", "RELEASED", "family"]

RELEASED = {
    "vocab_size": 12288,
    "context_length": 128,
    "d_model": 384,
    "n_heads": 6,
    "n_layers": 9,
    "d_ff": 960,
    "norm_eps": 1e-5,
}
PIECES = PieceContract(SpecialIds(pad=0, unk=1, bos=2, eos=3), ("<CTX>", "<READ>", "<OUT>"), ("\n",))
PROMPT = ReadingPrompt(template=(2, 4, "context", 5, "reading", 6), end_ids=(3,), lm_weight=1.6, context_characters=64)
"""What the languages' prompts have in common: BOS, then the three control symbols in their order."""
_FIRST_RELEASE = "vimeml-tiny-zh-v1"


def family(language: str, version: str, release_name: str, prompt: ReadingPrompt | None) -> Family:
    """Describe one line. `version` starts its model's version, and `release_name` its releases' names."""
    return Family(
        language=language,
        architecture="tiny_gpt_zh13",
        release_name=release_name,
        pieces=PIECES,
        rules=TextRules(
            sentence_ends="。！？!?",
            separators="、，,",
            forbidden_ids=(0, 1, 2, 4, 5, 6),
            context_must_round_trip=True,
            reading_prompt=prompt,
        ),
        format_prefix="vimeml_",
        checkpoint_format="vimeml_tiny_gpt_zh13",
        folder_format="vimeml_inference_bundle_zh_v1",
        examine=partial(_examine, version, is_first=not release_name),
        reference_format="vimeml_zh_v1_mac_preparation_reference_v1",
        reference_keys=("checkpoint_step", "checkpoint_sha256", "tokenizer_sha256"),
        reference_steps=("long",),
    )


def _examine(version: str, saved: SavedModel, is_first: bool) -> Findings:
    record, config = saved.record, saved.config
    if not saved.is_folder:
        if not record.optional("deployment_only", bool):
            raise InputError(
                f"{saved.path}: a training checkpoint; export its deployment checkpoint with VimeML, and give that"
            )
        record.get("source_checkpoint_sha256", str)
    name = record.optional("release_name", str) or _FIRST_RELEASE
    identity = record.get("tokenizer_identity.tokenizer_model_sha256", str)
    check_file(saved.tokenizer, identity, f"the tokenizer_identity of {saved.path.name}")
    record.expect("tokenizer_identity.vocab_size", config.vocab_size, "the tokenizer has")
    record.expect("tokenizer_identity.special_ids", PIECES.special_ids, "the tokenizer has")
    for key in ("tokenizer_identity.reserved_ids", *["reserved_ids"] * saved.is_folder):
        # Only the first model line, zh-v1, records these ids. `PIECES` has checked the tokenizer itself.
        if record.optional(key, dict):
            record.expect(key, PIECES.reserved_ids, "the tokenizer has")
        elif is_first:
            raise InputError(
                f"{saved.path}: {key} is missing, so it is not zh-v1, but its release_name is {name!r}; "
                "export it under the name of a later line, such as vimeml-zh-v2-20m"
            )
    if saved.is_folder:
        record.expect("vocab_size", config.vocab_size, "config.json gives")
        record.expect("n_layers", config.n_layers, "config.json gives")
        record.expect("cache_shape", list(config.cache_shape(config.context_length)), "config.json gives")
    epoch = record.optional("checkpoint_epoch_index" if saved.is_folder else "epoch", float)
    return Findings(
        version=f"{version}-step{saved.details['checkpoint_step']}",
        details={"release_name": name, "checkpoint_epoch_index": epoch},
        is_exact=is_first,
    )
