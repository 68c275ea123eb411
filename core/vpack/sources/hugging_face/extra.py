"""The optional packages that only Hugging Face sources need."""

from importlib.util import find_spec

from vpack.errors import InputError


def require_extra(origin: str) -> None:
    """Refuse at once, and without importing them, where the packages of the extra `hf` are missing."""
    for package in ("transformers", "huggingface_hub"):
        if find_spec(package) is None:
            raise InputError(
                f"{origin}: a Hugging Face model needs {package}, which is not installed; "
                'run: pip install "vpack-coreml[hf]"'  # pip takes the extra from the installed copy
            )
