"""Recognize the English samples that `vpack plugins new` once wrote, and that its plugins may still have."""

import re
from dataclasses import replace

from vpack.io.hashes import sha256_bytes
from vpack.types import FixtureTexts

_HASHES = (
    "b6f8d37ad75d d11b7fb7edd5 c6ba2ac94920 d1405b1a66e8 384ade8ff5cc 5151b5cc958f "
    "1b32533a3d91 6a2eab01a18e 76f096f37ef1 108b8ce3c4b0"
)


def without_english_samples(texts: FixtureTexts, code: str) -> FixtureTexts:
    """Drop each sample that is left, unless the language is English."""
    if re.split("[-_]", code.lower())[0] in ("en", "eng", "english"):
        return texts
    own = {
        # Only as a whole: one of these, with its double space, suits any language.
        "tokenization": () if _is_sample(*texts.tokenization) else texts.tokenization,
        "scoring": tuple(pool for pool in texts.scoring if not _is_sample(pool.context, *pool.candidates)),
        "prompts": tuple(text for text in texts.prompts if not _is_sample(text)),
        "quality": tuple(text for text in texts.quality if not _is_sample(text)),
    }
    if all(len(part) == len(getattr(texts, name)) for name, part in own.items()):
        return texts
    return replace(texts, **own)  # type: ignore[arg-type]


def _is_sample(*parts: str) -> bool:
    return sha256_bytes("\n".join(parts).encode(errors="replace"))[:12] in _HASHES.split()
