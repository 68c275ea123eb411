"""A language's side of a build: its tokenizer, rules, texts and cases, and the names and documents that an app sees."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, runtime_checkable

from vpack.io.text import json_bytes

RESOURCES = "Resources"
PACKAGES = "Packages"
"""Where a compiled release keeps the packages that its models were made from."""


@dataclass(frozen=True)
class SpecialIds:
    """`bos` is the token that the model expects before any text; None where it expects none."""

    pad: int | None = None
    unk: int | None = None
    bos: int | None = None
    eos: int | None = None


@runtime_checkable
class Tokenizer(Protocol):
    """Text to token ids and back. SentencePiece and tokenizer.json both implement it."""

    @property
    def files(self) -> Mapping[str, bytes]:
        """The files that an app needs, by their usual names. The first one defines the tokens."""

    @property
    def vocab_size(self) -> int: ...

    @property
    def special(self) -> SpecialIds: ...

    def encode(self, text: str) -> list[int]:
        """Encode the text alone: add no BOS or EOS, and never parse a control token out of it."""

    def decode(self, ids: Sequence[int]) -> str: ...

    def piece(self, token: int) -> str: ...


@dataclass(frozen=True, kw_only=True)
class TextRules:
    """How a language is scored and generated. A release stores them, so it runs without its plugin."""

    sentence_ends: str = ".!?"
    separators: str = ","
    """Marks that do not count as text at the start of a suggested phrase."""
    forbidden_ids: tuple[int, ...] = ()
    """Tokens that generation never picks."""
    stop_ids: tuple[int, ...] = ()
    """Tokens that end generation, besides the tokenizer's EOS."""
    context_must_round_trip: bool = False
    sum_dtype: Literal["float32", "float64"] = "float64"
    """The precision in which a candidate's log-probabilities are added up."""
    start_ids: tuple[int, ...] = ()
    """What goes before every text, in place of the tokenizer's BOS. A build sets it for a model that has no BOS."""


@dataclass(frozen=True, kw_only=True)
class TrainingSetup:
    """What a language needs of a model from `vpack train`. Its special ids are always pad 0, unk 1, BOS 2 and EOS 3."""

    architecture: str = "vpack_decoder"
    vocab_size: int = 8192
    """The most tokens. A short text gets fewer."""
    context_length: int = 128
    rules: TextRules = TextRules(sentence_ends=".!?。！？؟।", separators=",、，،", forbidden_ids=(0, 1, 2))
    control_symbols: tuple[str, ...] = ()
    """Tokens that no text encodes to. They follow the special ids."""
    user_symbols: tuple[str, ...] = ()
    """Texts that are always one token. They follow the control symbols."""


@dataclass(frozen=True)
class Pool:
    """Candidates that compete to follow one context."""

    context: str
    candidates: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class FixtureTexts:
    """The texts from which a build makes its gates' inputs and the app's fixtures."""

    tokenization: tuple[str, ...]
    scoring: tuple[Pool, ...]
    prompts: tuple[str, ...]
    """Beginnings of sentences, for generation."""
    quality: tuple[str, ...]
    """Passages on which the loss of compression is measured. Never used for calibration."""


@dataclass(frozen=True, kw_only=True)
class Case:
    """A pool in its own order, and the texts that count as right; these need not be in the pool."""

    id: str
    context: str
    candidates: tuple[str, ...]
    answers: tuple[str, ...]
    groups: tuple[str, ...] = ()
    """Labels of the subsets that the case is also counted in, such as `source:kdconv`."""
    line: int | None = field(default=None, compare=False)
    """Where it starts in its file, for messages. Without it they name the id."""


@dataclass(frozen=True, kw_only=True)
class ResourceNames:
    """The file names of one build. Package names have no extension; the others are whole."""

    packages: Mapping[str, str]
    """For each graph."""
    merged: str
    """For the one package that `--merge` writes."""
    tokenizer: str
    """A file for a tokenizer of one file (SentencePiece), else the folder of its files."""
    manifest: str
    fixtures: str
    renamed_inputs: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """For each graph, vpack's name of an input to the app's."""
    notes: tuple[str, ...] = ()
    """What the user should know before shipping these, such as a size that the app will refuse."""


@dataclass(frozen=True)
class Document:
    """A file for the app. `path` is relative to the release; the app bundles what is under `Resources/`."""

    path: str
    content: bytes = field(repr=False)

    @classmethod
    def json(cls, path: str, value: Any) -> Document:
        return cls(path, json_bytes(value))
