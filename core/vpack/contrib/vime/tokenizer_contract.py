"""What Vime requires of a SentencePiece model, so that the app's tokenizer gives the same ids."""

from dataclasses import asdict, dataclass
from pathlib import Path

from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec  # type: ignore[attr-defined]

from vpack.errors import InputError
from vpack.io.fields import Fields
from vpack.types import SpecialIds, Tokenizer

_REMEDY = "use the tokenizer that the model was trained with"
_Piece = ModelProto.SentencePiece


@dataclass(frozen=True)
class PieceContract:
    """A unigram model with byte fallback and no normalization.

    Its first ids are the special tokens, then `control` symbols, then `user_defined` ones, then the 256 bytes.
    """

    special: SpecialIds
    control: tuple[str, ...] = ()
    user_defined: tuple[str, ...] = ()

    @property
    def special_ids(self) -> dict[str, int]:
        return {name: token for name, token in asdict(self.special).items() if token is not None}

    @property
    def reserved_ids(self) -> dict[str, int]:
        return {symbol: token for token, symbol in enumerate(self.control + self.user_defined, len(self.special_ids))}

    def check(self, tokenizer: Tokenizer, origin: Path) -> None:
        if (content := tokenizer.files.get("tokenizer.model")) is None:
            raise InputError(f"{origin}: not a SentencePiece model; {_REMEDY}")
        model = ModelProto.FromString(content)
        trainer, normalizer = model.trainer_spec, model.normalizer_spec
        settings = {
            "model_type": (TrainerSpec.ModelType.Name(trainer.model_type).lower(), "unigram"),
            "byte_fallback": (trainer.byte_fallback, True),
            "normalization": (normalizer.name if normalizer.precompiled_charsmap else "identity", "identity"),
            "add_dummy_prefix": (normalizer.add_dummy_prefix, False),
            "remove_extra_whitespaces": (normalizer.remove_extra_whitespaces, False),
            "special_ids": (asdict(tokenizer.special), asdict(self.special)),
        }
        actual = Fields({name: value for name, (value, _) in settings.items()}, origin, _REMEDY)
        for name, (_, expected) in settings.items():
            actual.expect(name, expected, "this language needs")

        fixed = [(symbol, _Piece.CONTROL) for symbol in self.control]
        fixed += [(symbol, _Piece.USER_DEFINED) for symbol in self.user_defined]
        fixed += [(f"<0x{byte:02X}>", _Piece.BYTE) for byte in range(256)]
        first = len(self.special_ids)
        for token, (piece, wanted) in enumerate(zip(model.pieces[first:], fixed, strict=False), first):
            if (piece.piece, piece.type) != wanted:
                raise actual.error(
                    f"id {token} is {_describe(piece.piece, piece.type)}, but this language needs {_describe(*wanted)}"
                )


def _describe(piece: str, kind: int) -> str:
    return f"the {_Piece.Type.Name(kind).lower().replace('_', '-')} piece {piece!r}"
