"""transformers' own forward pass: the reference that a wrong mapping of weights cannot agree with."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from vpack.contracts.arrays import Array, Forward
from vpack.errors import InputError


def load_original(folder: Path) -> Forward:
    """The model in FP32 with plain attention. Its memory is freed when the caller drops the function."""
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
        cause = " ".join(str(error).split())
        raise InputError(f"{folder}: transformers cannot load the model to check vpack against: {cause}") from error

    def forward(ids: Sequence[int]) -> Array:
        with torch.inference_mode(), _quiet():
            logits: Array = model(torch.tensor([list(ids)]), use_cache=False, return_dict=True).logits[0].numpy()
        return logits

    return forward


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
