"""ja-v6's kana index, which lists the tokens that each reading may stand for. It takes dictionaries to make one."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import vpack
from vpack.contrib.vime import zh13

ASSET, RESOURCE = "kana_index", "VimeJapaneseKanaIndexV6.json"
NAMES = ("kana-index.json", RESOURCE)
HIRAGANA, KATAKANA = ("".join(map(chr, range(first, first + 86))) for first in (0x3041, 0x30A1))
_FORMAT = "vimeml_ja_kana_index_v1"
_MAX_BYTES = 20_000_000  # the real one has under 1 MB
_REMEDY = f"give the index that was made for this tokenizer, with --asset {ASSET}=FILE"
_FIRST_TEXT_ID = len(zh13.PIECES.special_ids) + len(zh13.PIECES.reserved_ids) + 256
_TO_HIRAGANA = str.maketrans(KATAKANA, HIRAGANA)


def with_kana_index(source: vpack.Source, bundle: vpack.Bundle) -> vpack.Bundle:
    """Add the index that was given, or else the one nearest to the model, if there is one."""
    if (path := source.assets.get(ASSET) or next(_beside(source, bundle), None)) is None:
        return bundle
    _check(vpack.Fields(vpack.read_json(path, _MAX_BYTES), path, _REMEDY), bundle.tokenizer)
    content = vpack.read_text(path).encode()  # UTF-8 with no byte order mark, however it was saved
    return replace(bundle, resources={RESOURCE: content}, files={**bundle.files, path: vpack.hash_file(path)})


def _beside(source: vpack.Source, bundle: vpack.Bundle) -> Iterator[Path]:
    """Look in the folder of the checkpoint or the manifest, then in the one given, and each time in the one above."""
    folder = next(path for path, record in bundle.files.items() if record.sha256 == bundle.sha256).parent
    given = source.path if source.path and source.path.is_dir() else folder
    for place in dict.fromkeys((folder, folder / os.pardir, given, given / os.pardir)):
        found = []
        with suppress(PermissionError):
            found = sorted(path for path in place.iterdir() if path.name.lower() in map(str.lower, NAMES))
        if len({vpack.read_text(path, _MAX_BYTES) for path in found}) > 1:
            raise vpack.InputError(f"{found[0]}: differs from {found[1].name} beside it; {_REMEDY}")
        yield from found


def _check(index: vpack.Fields, tokenizer: vpack.Tokenizer) -> None:
    index.expect("format", _FORMAT)
    own = {"tokenizer_sha256": hashlib.sha256(tokenizer.files["tokenizer.model"]).hexdigest()}
    for key, value in (own | {"vocab_size": tokenizer.vocab_size}).items():
        if index.optional(f"metadata.{key}", object) is not None:
            index.expect(f"metadata.{key}", value, "the model's tokenizer has")
    if not (by_reading := index.get("by_reading", dict)):
        raise index.error("by_reading is empty")
    if (most := index.optional("max_len", int)) is not None and most < (longest := max(map(len, by_reading))):
        raise index.error(f"max_len is {most}, but a reading has {longest} characters")
    readings: dict[int, set[str]] = {}
    for reading, tokens in by_reading.items():
        if not reading or not isinstance(tokens, list):
            raise index.error(f"by_reading has no list of token ids for the reading {reading!r}")
        for token in tokens:
            if type(token) is not int or not _FIRST_TEXT_ID <= token < tokenizer.vocab_size:
                raise index.error(f"{reading!r} lists {token!r}, which is not the id of a text piece of the tokenizer")
            readings.setdefault(token, set()).add(reading)
    # An index need not name its tokenizer, but a piece in kana always reads as itself.
    for token, listed in readings.items():
        spoken = (piece := tokenizer.piece(token)).translate(_TO_HIRAGANA)
        if not spoken.strip(HIRAGANA + "ー") and spoken not in listed:
            raise index.error(f"the token {token} is {piece!r}, but is listed under {min(listed)!r}")
