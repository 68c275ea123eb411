"""transformers' own forward pass: the reference that a wrong mapping of weights cannot agree with."""

import ctypes
import gc
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vpack.contracts.arrays import Array, Forward
from vpack.contracts.crashes import shortage
from vpack.errors import InputError
from vpack.parallel import shared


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
        if lack := shortage(error):
            raise lack from error
        cause = " ".join(str(error).split())
        raise InputError(f"{folder}: transformers cannot load the model to check vpack against: {cause}") from error

    def forward(ids: Sequence[int]) -> Array:
        with torch.inference_mode(), _quiet():
            logits: Array = model(torch.tensor([list(ids)]), use_cache=False, return_dict=True).logits[0].numpy()
        return logits

    # Loading leaves tracebacks in reference cycles. They hold every calling frame, and through those the model,
    # for as long as a build has the collector paused.
    gc.collect(0)
    weakref.finalize(forward, _free, model)
    return forward


def _free(model: Any) -> None:
    """Give the weights' memory back to the system."""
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
