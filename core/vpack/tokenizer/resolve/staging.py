"""A clean copy of a tokenizer's files for transformers to load, and what the resolvers give back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vpack.errors import InputError, shortage
from vpack.io.text import read_bytes, read_json, read_text
from vpack.messages import listed
from vpack.tokenizer.files import PIECES, kind_of
from vpack.tokenizer.sentence_piece import SentencePiece
from vpack.tokenizer.settings import SETTINGS, read_settings, settings_bytes, token_text
from vpack.tokenizer.tokenizer_json import TokenizerJson
from vpack.types import SourceTokenizer

AddedTokens = dict[int, dict[str, Any]]
_OPTIONS = ("content", "single_word", "lstrip", "rstrip", "normalized", "special")
GENERIC_CLASSES = (None, "PreTrainedTokenizerFast", "PreTrainedTokenizer", "TokenizersBackend")


@dataclass(frozen=True)
class Resolved:
    tokenizer: SentencePiece | TokenizerJson
    source: SourceTokenizer
    notes: tuple[str, ...]


@dataclass(frozen=True)
class StagedTokenizer:
    """The files under their usual names and as plain UTF-8, which is all that transformers reads."""

    main: Path
    """The user's file that defines the tokens."""
    folder: Path
    settings: Mapping[str, Any]
    declared: str | None
    """The class that the model's files name."""
    mentions: str
    """The text of every file but the main one."""

    @classmethod
    def copy(cls, paths: Sequence[Path], folder: Path, declared: object) -> StagedTokenizer:
        main, *others = paths
        kind = kind_of(main)
        (folder / kind).write_bytes(read_bytes(main) if kind == PIECES else read_text(main).encode())
        for path in others:
            (folder / path.name).write_bytes(read_text(path).encode())
        values = {path.name: read_json(path) for path in others if path.suffix == ".json"}
        own = {key: value for key, value in values.get(SETTINGS, {}).items() if not key.endswith(("_file", "auto_map"))}
        (folder / SETTINGS).write_bytes(settings_bytes(own))
        settings = read_settings(main.parent)
        name = settings.get("tokenizer_class") or declared
        return cls(main, folder, settings, name if isinstance(name, str) else None, str(values))

    def load(self, name: str) -> Any:
        """Load the files with one of transformers' classes."""
        from transformers.models.auto.tokenization_auto import tokenizer_class_from_name

        try:
            if (
                kind := tokenizer_class_from_name(name) or tokenizer_class_from_name(name.removesuffix("Fast"))
            ) is None:
                raise ValueError("it has no such class, and vpack never runs a model's own code")
            return kind.from_pretrained(self.folder, local_files_only=True)
        except Exception as error:  # the libraries raise classes with no common base
            if lack := shortage(error):
                raise lack from error
            cause = " ".join(str(error).replace(str(self.folder), str(self.main.parent)).split())
            raise InputError(
                f"{self.main}: transformers cannot load it as {name} ({cause}); "
                f"restore the tokenizer's files, or correct {SETTINGS}"
            ) from error

    def added_tokens(self, loaded: Any, size: int, rows: int | None) -> tuple[AddedTokens, list[str]]:
        """Give the added tokens that the model has a row for, and a note on the others. `size` is the main file's."""
        kept, dropped = {}, []
        # transformers 5 overlooks this list in special_tokens_map.json.
        further = self.settings.get("additional_special_tokens")
        special = [token_text(each) for each in further] if isinstance(further, list) else []
        for token, added in sorted(loaded.added_tokens_decoder.items()):
            options = {key: getattr(added, key) for key in _OPTIONS}
            if token >= size and repr(added.content) not in self.mentions:
                continue  # a default of the class, which this model never had
            is_special = added.special or added.content in special
            # A single character, such as "!" used for padding, is never special: text must still encode to it.
            options["special"] = is_special and len(added.content.strip()) > 1
            if rows is None or token < rows:
                kept[token] = options
            elif is_special:
                dropped.append(f"{added.content} (id {token})")
            else:
                raise InputError(
                    f"{self.main}: the added token {added.content!r} has the id {token}, but the model has {rows} "
                    "rows; call resize_token_embeddings and save the model again, or use its own tokenizer"
                )
        note = f"The model has no row for the special token {listed(dropped)}, so the shipped tokenizer leaves it out."
        return kept, [note] if dropped else []


def chat_text(loaded: Any, message: str) -> str:
    """Render the prompt for one user's message, as `vpack choose` asks for it."""
    messages = [{"role": "user", "content": message}]
    return str(loaded.apply_chat_template(messages, tokenize=False, add_generation_prompt=True, enable_thinking=False))
