"""The optional libraries of the `hf` extra: whether they are installed, and keeping transformers quiet."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from vpack.errors import InputError
from vpack.parallel import shared


def require_hf_extra(origin: object) -> None:
    """Raise if a package of the `hf` extra is missing, without importing any."""
    for package in ("transformers", "huggingface_hub"):
        if find_spec(package) is None:
            raise InputError(
                f"{origin}: a Hugging Face model needs {package}, which is not installed; "
                'run: pip install "vpack-coreml[hf]"'  # pip takes the extra from the installed copy
            )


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
