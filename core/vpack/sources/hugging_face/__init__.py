"""Decoders in Hugging Face's format, from the hub or a folder. Importing this loads no heavy library."""

from vpack.contracts.bundle import Bundle, Source
from vpack.sources.hugging_face.hub import resolve_revision

__all__ = ["read_hugging_face", "resolve_revision"]


def read_hugging_face(source: Source) -> Bundle:
    """Read the model that `source.hub` names, or the one in the folder `source.path`."""
    from vpack.sources.hugging_face import reader  # it imports NumPy, which a rebuild from the cache must not

    return reader.read_hugging_face(source)
