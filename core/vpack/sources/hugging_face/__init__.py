"""Decoders in Hugging Face's format, from the hub or a folder. Importing this loads no heavy library."""

from vpack.sources.hugging_face.hub import resolve_revision
from vpack.sources.hugging_face.reader import read_hugging_face

__all__ = ["read_hugging_face", "resolve_revision"]
