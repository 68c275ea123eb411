"""The optional libraries of the extras: whether they are installed, and keeping transformers quiet."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from vpack.errors import InputError
from vpack.parallel import shared

_MODULES = {"hf": ("transformers", "huggingface_hub"), "coreai": ("coreai", "coreai_torch")}


def missing_module(extra: str) -> str | None:
    """Name a module of the extra that is not installed, without importing any."""
    return next((module for module in _MODULES[extra] if find_spec(module) is None), None)


def install_command(extra: str) -> str:
    return f'pip install "vpack-coreml[{extra}]"'  # pip takes the extra from the installed copy


def require_extra(extra: str, needed_by: str) -> None:
    if module := missing_module(extra):
        raise InputError(f"{needed_by} needs {module}, which is not installed; run: {install_command(extra)}")


def require_hf_extra(origin: object) -> None:
    require_extra("hf", f"{origin}: a Hugging Face model")


@shared
@contextmanager
def quiet_transformers() -> Iterator[None]:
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
