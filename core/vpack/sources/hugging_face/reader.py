"""Read a Hugging Face model as a bundle, with transformers' forward pass as the reference to compare with.

The cheap checks come first, and the weights last.
"""

import ctypes
import gc
import re
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from vpack.errors import InputError, shortage
from vpack.io.hashes import hash_file, sha256_json
from vpack.io.reads import Reads, require_unchanged, stamped
from vpack.io.text import read_json, read_text
from vpack.parallel import shared
from vpack.sources.hugging_face.families import read_config
from vpack.sources.hugging_face.hub import CONFIG, Checkpoint, open_folder, open_hub, require_extra
from vpack.sources.hugging_face.tensors import INDEX, read_weights, weight_files
from vpack.sources.weights import require_memory, require_vocabulary
from vpack.tokenizer import TOKENIZER_FILES, load_tokenizer, tokenizer_paths
from vpack.tokenizer.settings import SETTINGS_FILES
from vpack.types import Array, Bundle, Forward, Original, Provenance, Source, TextRules

CARD, GENERATION = "README.md", "generation_config.json"


def read_hugging_face(source: Source) -> Bundle:
    require_extra(str(source))
    checkpoint = open_folder(source.path or Path()) if source.hub is None else open_hub(source.hub)
    config_path = checkpoint.fetch(CONFIG)
    settings = read_json(config_path)
    family, config = read_config(settings, checkpoint.label(CONFIG))
    require_memory(config, checkpoint.origin)
    names = weight_files(checkpoint)

    tokenizer_files = tokenizer_paths(source.tokenizer or _fetch_tokenizer(checkpoint))
    generation = [checkpoint.fetch(GENERATION)] if GENERATION in checkpoint.names else []
    end_ids = _end_ids(settings, *map(read_json, generation))
    # Old checkpoints such as GPT-2 name their end token only in config.json.
    tokenizer = load_tokenizer(tokenizer_files[0], default_eos=next(iter(end_ids), None))
    require_vocabulary(tokenizer, config, tokenizer_files[0], padded=True)
    card = checkpoint.fetch(CARD) if CARD in checkpoint.names else None

    paths = [checkpoint.fetch(name) for name in names]
    weights = read_weights([path for path in paths if path.name != INDEX], family, config, checkpoint.origin)
    files = {path: hash_file(path) for path in (config_path, *generation, *tokenizer_files, *paths)}
    stamps = stamped((config_path, *paths))
    hashes = dict(sorted((path.name, record.sha256) for path, record in files.items()))
    sha256 = sha256_json(hashes)
    details: dict[str, Any] = {"files": hashes}
    # A folder's name varies from host to host, so a local model is named by its family and its hash.
    version = f"{settings['model_type']}-{sha256[:8]}"
    if checkpoint.repository and checkpoint.revision:
        details = {"repository": checkpoint.repository, "revision": checkpoint.revision} | details
        version = f"{checkpoint.repository.rpartition('/')[2]}-{checkpoint.revision[:8]}"
    return Bundle(
        config=config,
        weights=weights,
        tokenizer=tokenizer,
        provenance=Provenance(
            architecture=settings["model_type"],
            version=version,
            sha256=sha256,
            licence=_licence(card) if card else None,
            details=details,
        ),
        sha256=sha256,
        files=files | ({card: hash_file(card)} if card else {}),
        rules=TextRules(
            forbidden_ids=tuple(range(tokenizer.vocab_size, config.vocab_size)),  # padding rows have no text
            stop_ids=tuple(end for end in end_ids if end != tokenizer.special.eos and end < tokenizer.vocab_size),
        ),
        compared="log_probabilities",
        original=Original("transformers", partial(_load_unchanged, config_path.parent, stamps)),
    )


def _load_unchanged(folder: Path, stamps: Reads) -> Forward:
    """Raise if the files changed before transformers reread them, as newer weights would wrongly fail a gate."""
    try:
        return load_original(folder)
    finally:
        require_unchanged(stamps)


def _fetch_tokenizer(checkpoint: Checkpoint) -> Path:
    if not (found := [name for name in TOKENIZER_FILES if name in checkpoint.names]):
        raise InputError(
            f"{checkpoint.origin}: has no {' or '.join(TOKENIZER_FILES)}; save the tokenizer beside the model "
            "with transformers' save_pretrained, or name one with --tokenizer"
        )
    for name in checkpoint.names.intersection(SETTINGS_FILES):
        checkpoint.fetch(name)
    return checkpoint.fetch(found[0])


def _end_ids(*configs: dict[str, Any]) -> list[int]:
    """Collect the EOS ids. Chat models have several: one ends a turn, and one a document."""
    stated = (config.get("eos_token_id") for config in configs)
    ids = (token for value in stated for token in (value if isinstance(value, list) else [value]))
    return list(dict.fromkeys(token for token in ids if type(token) is int and token >= 0))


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


def load_original(folder: Path) -> Forward:
    """Load the model in FP32 with eager attention. Its memory is freed when the caller drops the function."""
    import torch
    from transformers import AutoModelForCausalLM

    try:
        with _quiet():
            model = AutoModelForCausalLM.from_pretrained(
                folder,
                dtype=torch.float32,
                attn_implementation="eager",
                trust_remote_code=False,
                use_safetensors=True,
                local_files_only=True,
            )
    except Exception as error:  # its validators raise classes with no common base
        if lack := shortage(error):
            raise lack from error
        cause = " ".join(str(error).split())
        raise InputError(f"{folder}: transformers cannot load the model to check vpack against: {cause}") from error

    def forward(ids: Sequence[int]) -> Array:
        with torch.inference_mode(), _quiet():
            logits: Array = model(torch.tensor([list(ids)]), use_cache=False, return_dict=True).logits[0].numpy()
        return logits

    # Loading leaves tracebacks in reference cycles. Their frames would keep the model alive for as long as a build
    # has the garbage collector paused.
    gc.collect(0)
    weakref.finalize(forward, _free, model)
    return forward


def _free(model: Any) -> None:
    for parameter in model.parameters():
        parameter.data = parameter.new_empty(0)
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)  # glibc would keep the pages, where other threads cannot use them


@shared
@contextmanager
def _quiet() -> Iterator[None]:
    from transformers.utils import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
