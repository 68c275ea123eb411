"""A tokenizer.json beside the SentencePiece model that it was converted from, perhaps wrongly."""

from collections.abc import Iterator
from pathlib import Path

from vpack.errors import InputError
from vpack.tokenizer.sentence_piece import SentencePiece
from vpack.tokenizer.tokenizer_json import TokenizerJson

# Only what people type. Sound conversions differ on runs of spaces, control characters and special tokens.
_TEXTS = (
    *("The weather is mild.", "see you at 3.14 km, okay?", "Déjà vu in Zürich", "Привет, мир", "مرحبا", "नमस्ते"),
    *("土曜日は晴れ？", "今天很好，", "안녕하세요", "nice 😀"),
)


def require_agreement(converted: TokenizerJson, converted_path: Path, path: Path, rows: int) -> None:
    """Refuse two files that read plain text differently, as nothing says which the model was trained with."""
    try:
        pieces = SentencePiece.read(path, {"add_prefix_space": converted.settings.get("add_prefix_space")})
    except InputError:  # a file that is not used may be damaged
        return
    # With more pieces than the model has rows, it is left over from before the vocabulary was trimmed.
    if pieces.vocab_size <= rows and (difference := next(_differences(converted, pieces), None)):
        raise InputError(
            f"{converted_path}: disagrees with {path.name} beside it, as {difference}; name the one that the model "
            f"was trained with: --tokenizer {path} (usually the original) or --tokenizer {converted_path}"
        )


def _differences(converted: TokenizerJson, pieces: SentencePiece) -> Iterator[str]:
    # Tokens are added to the JSON alone, on purpose: past the last piece, or in place of a reserved one.
    added = converted.as_run().get_added_tokens_decoder()
    model = pieces.as_run()
    for token, piece in enumerate(model.pieces[: converted.vocab_size]):
        if piece.type == piece.NORMAL and token not in added and (other := converted.piece(token)) != piece.piece:
            yield f"the id {token} is {other!r}, not {piece.piece!r}"
    asks_for_prefix = converted.settings.get("add_prefix_space") and not model.normalizer_spec.add_dummy_prefix
    # A model of lower case alone leaves the lower-casing to its caller.
    has_capitals = any(piece.type == piece.NORMAL and piece.piece != piece.piece.lower() for piece in model.pieces)
    letters = [piece.piece for piece in model.pieces if len(piece.piece) == 1 and piece.piece.isalpha()]
    samples = (*_TEXTS, *(" ".join(letters[at : at + 8]) for at in range(0, len(letters), 8)))
    for sample in samples if has_capitals and not converted.settings.get("do_lower_case") else map(str.lower, samples):
        # What the model has no token for is never scored, however the JSON loses it.
        text = " ".join("".join(each for each in sample if each == " " or not pieces.unknown(each)).split())
        found, expected = converted.encode(text), pieces.encode(text)
        if any(token >= pieces.vocab_size or (token in added and not added[token].special) for token in found):
            continue
        if found != expected and not (asks_for_prefix and found == pieces.encode(f" {text}")):
            yield f"{text!r} gets the ids {found}, not {expected}"
