"""The bytes that each token adds to a text, for any tokenizer. They are read off its own `decode`."""

import re
from functools import cached_property

from vpack.types import Tokenizer

LINE_BREAK_BYTE = "<0x0A>"
BYTE_PIECE = re.compile("<0x([0-9A-F]{2})>")
_BROKEN = "\ufffd"
# Byte-level BPE writes a printable byte as itself, and the others, in order, as the characters from U+0100 on.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(0x100 + at): byte for at, byte in enumerate(byte for byte in range(256) if byte not in _PRINTABLE)
}
_ESCAPED_BYTES = {0xDC00 + byte: f"<0x{byte:02X}>" for byte in range(0x80, 0x100)}


class Spelling:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer

    def of(self, token: int) -> bytes:
        """Spell a token as it stands within a text. A control token, the unknown one and padding spell nothing."""
        tokenizer = self._tokenizer
        if token >= tokenizer.vocab_size or token == tokenizer.special.unk:
            return b""
        piece = tokenizer.piece(token)
        if (byte := BYTE_PIECE.fullmatch(piece)) and tokenizer.decode([token]) != piece:
            return bytes.fromhex(byte[1])
        anchor, before, after = self._anchor
        text = tokenizer.decode([anchor, token, anchor]).removeprefix(before).removesuffix(after)
        if _BROKEN in text and BYTE_OF.keys() >= set(piece):
            return bytes(map(BYTE_OF.__getitem__, piece))
        return text.encode()

    def shown(self, token: int) -> str:
        """Give a token as text: a part of a character as `<0xE4>`, and one that spells nothing by its name."""
        return self.of(token).decode(errors="surrogateescape").translate(_ESCAPED_BYTES) or self._tokenizer.piece(token)

    @cached_property
    def _anchor(self) -> tuple[int, str, str]:
        """Find a token to stand on both sides of another, with its text in each place.

        Decoders treat the ends of a text specially, as by dropping a space. The best anchor brings no space itself,
        and is ASCII, as WordPiece has no spaces beside a Han character.
        """
        decode, found = self._tokenizer.decode, dict[tuple[bool, bool], tuple[int, str, str]]()
        for token in range(self._tokenizer.vocab_size):
            first = decode([token])
            later = decode([token, token]).removeprefix(first)
            if later.strip().isalnum():
                found.setdefault((later.isascii(), later.isalnum()), (token, first, later))
            if (True, True) in found:
                break
        return found[max(found)] if found else (0, "", "")
