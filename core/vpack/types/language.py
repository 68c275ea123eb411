"""A language's side of a build: its tokenizer, rules, texts and cases, and the names and documents that an app sees."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeAlias, runtime_checkable

from vpack.errors import InputError
from vpack.io.text import json_bytes

KEYBOARD_BYTES = 40_000_000
"""What a model may take: iOS ends a keyboard at 77 MB on some phones, and its own code takes up to about half."""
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


Template: TypeAlias = tuple[int | Literal["context", "reading"], ...]


@dataclass(frozen=True, kw_only=True)
class ReadingPrompt:
    """The prompt after which a model converts a reading, such as kana or pinyin, to text."""

    template: Template
    """The whole prompt: token ids, and the places of the context and the reading, each of which is encoded alone."""
    without_context: Template | None = None
    """The prompt for an empty context, where that differs."""
    end_ids: tuple[int, ...] = ()
    """What follows a candidate, and is scored with it."""
    lm_weight: float = 0.0
    """How much the plain score counts in the final one. At 0 it is not computed."""
    context_characters: int | None = None
    """The prompt has at most this many, from the context's end."""
    context_after: str = ""
    """If given, the context starts after the last of these characters, and after any white space."""
    context_map: tuple[str, str] = ("", "")
    reading_map: tuple[str, str] = ("", "")
    """Each character of the first text becomes the one at its place in the second, or is dropped if there is none."""

    @property
    def ids(self) -> tuple[int, ...]:
        parts = (*self.template, *(self.without_context or ()), *self.end_ids)
        return tuple(part for part in parts if not isinstance(part, str))

    def __post_init__(self) -> None:
        for name, template, contexts in (("template", self.template, 1), ("without_context", self.without_context, 0)):
            words = sorted(part for part in template or () if isinstance(part, str))
            if template is not None and words != (wanted := [*["context"] * contexts, "reading"]):
                raise InputError(f"the reading prompt's {name} must have token ids and, once, {' and '.join(wanted)}")
        if min(self.ids, default=0) < 0 or min(self.lm_weight, self.context_characters or 0) < 0:
            raise InputError("the reading prompt has a negative id, lm_weight or context_characters")
        if any(len(new) > len(old) for old, new in (self.context_map, self.reading_map)):
            raise InputError("a map of the reading prompt has more characters in its second text than in its first")


# Stored releases leave these rules out while they have their defaults, so a new default changes them too.
@dataclass(frozen=True, kw_only=True)
class WordRules:
    """What a word is, and how typed text is matched to one. Letters, digits and marks are always word characters."""

    characters: str = ""
    """Further characters that count as letters."""
    inner: str = "'’‘·׳״\u200c\u200d"
    """Characters that continue a word, but start none. They may be left out in typing."""
    ignore_case: bool = True
    """Whether a letter matches in either case. The suggestion then follows what was typed."""
    decompose: bool = True
    """Whether marks may be left out, so that `e` matches `é`, and a half-composed Hangul syllable its word."""
    unspaced: tuple[tuple[int, int], ...] = (
        (0x0E00, 0x109F),  # Thai, Lao, Tibetan, Myanmar
        (0x1780, 0x17FF),  # Khmer
        (0x2E80, 0x312F),  # radicals, iteration marks, kana, Bopomofo
        (0x31A0, 0x31FF),  # more Bopomofo and kana
        (0x3400, 0x9FFF),  # Han
        (0xF900, 0xFAFF),
        (0xFF66, 0xFF9F),  # half-width kana
        (0x20000, 0x3FFFF),
    )
    """The first and last code points of scripts that have no spaces. They get phrases in place of words."""
    phrase_length: int = 2
    """A phrase stops with the token that brings it to this many characters."""

    def __post_init__(self) -> None:
        if any(map(str.isspace, self.characters + self.inner)):
            raise InputError("the word rules have white space among their characters; a word cannot hold it")
        if self.phrase_length < 1 or not all(0 <= first <= last <= 0x10FFFF for first, last in self.unspaced):
            raise InputError("the word rules need a phrase_length of 1 or more, and each range as (first, last)")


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
    """Tells an app with its own tokenizer to check the context alone for lost characters, as vpack always does."""
    sum_dtype: Literal["float32", "float64"] = "float64"
    """The precision in which a candidate's log-probabilities are added up."""
    start_ids: tuple[int, ...] = ()
    """What goes before every text, in place of the tokenizer's BOS. A build sets it for a model that has no BOS."""
    reading_prompt: ReadingPrompt | None = None
    """For a model that was trained to convert readings."""
    words: WordRules = WordRules()
    knows_line_breaks: bool | None = None
    """If not, a text starts anew after one. None means that it does if the tokenizer has learned a token for one."""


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
    reading: str | None = None
    """What was typed for them. It is used only with a model that has a `ReadingPrompt`."""


@dataclass(frozen=True, kw_only=True)
class FixtureTexts:
    """The texts from which a build makes its gates' inputs and the app's fixtures."""

    tokenization: tuple[str, ...]
    scoring: tuple[Pool, ...]
    prompts: tuple[str, ...]
    """Beginnings of sentences, for generation."""
    quality: tuple[str, ...]
    """Passages on which the loss of compression is measured. Never used for calibration."""
    calibration_readings: tuple[str, ...] = ()
    """Readings that no pool has, from which calibration makes its prompts."""


@dataclass(frozen=True, kw_only=True)
class Case:
    """A pool in its own order, and the texts that count as right; these need not be in the pool."""

    id: str
    context: str
    candidates: tuple[str, ...]
    answers: tuple[str, ...]
    groups: tuple[str, ...] = ()
    """Labels of the subsets that the case is also counted in, such as `source:kdconv`."""
    reading: str | None = field(default=None, compare=False)
    """As in `Pool`. It is not compared, so a benchmark's cases equal those that were read before it existed."""
    typed: str | None = None
    """A word that was typed after the context. A case that has it, and no candidates, measures corrections."""
    line: int | None = field(default=None, compare=False)
    """Where it starts in its file, for messages. Without it they name the id."""
    converts: bool = False
    """Whether it measures the conversion of its reading. A pool that is only empty does not."""

    @property
    def kind(self) -> Literal["candidates", "typed", "reading"]:
        return "typed" if self.typed is not None else "reading" if self.converts else "candidates"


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
    """What the user should know before shipping these."""
    errors: tuple[str, ...] = ()
    """Why the app cannot use these, with the remedy. Any one stops the build before the long work."""


@dataclass(frozen=True)
class Document:
    """A file for the app. `path` is relative to the release; the app bundles what is under `Resources/`."""

    path: str
    content: bytes = field(repr=False)

    @classmethod
    def json(cls, path: str, value: Any) -> Document:
        return cls(path, json_bytes(value))
