"""Multiple-choice answers from a chat model. A state is prefilled once, and its questions share that KV cache."""

from __future__ import annotations

import re
import string
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from vpack.errors import InputError
from vpack.graphs import GRAPHS
from vpack.graphs.engine import EMPTY, Branch, Engine, Snapshot
from vpack.inference.chat import ChatTemplate
from vpack.io.fields import Fields
from vpack.io.hashes import sha256_bytes, sha256_json
from vpack.io.text import json_text
from vpack.model.tokens import Ids, common_length, log_softmax
from vpack.types import Tokenizer

# Raise this whenever the wording of `Question.message` changes: results of two versions are not comparable.
PROMPT_VERSION = 1
LABELS = string.ascii_uppercase
# Far more than fits any context; refused before time is spent on tokenizing it.
MAX_MESSAGE_CHARACTERS = 1_000_000
_SHAPE = 'write a row as {"id", "state", "question", "options": [{"id", "description"}, ...]}'


@dataclass(frozen=True)
class Option:
    id: str | int
    description: str


@dataclass(frozen=True)
class Question:
    id: str | int
    state: str
    question: str
    options: tuple[Option, ...]

    @classmethod
    def parse(cls, values: Mapping[str, Any], origin: str) -> Question:
        """Validate a row. Unknown keys are ignored, and a state that is an object or a list becomes JSON text."""
        row = Fields(values, origin, _SHAPE)
        row.refuse_wrapper("question")
        name, state = _identifier(row), values.get("state")
        try:
            state = json_text(state, indent=None) if isinstance(state, dict | list) else row.get("state", str)
        except (ValueError, TypeError):
            raise row.error("state holds a value that JSON does not have, such as NaN") from None
        except RecursionError:
            raise row.error("state is nested too deeply") from None
        question, tables = _text(row, "question").strip(), row.get("options", list)
        if not 2 <= len(tables) <= len(LABELS):
            raise InputError(f"{origin}: options has a length of {len(tables)}; give from 2 to {len(LABELS)} options")
        options: dict[str | int, Option] = {}
        for number, table in enumerate(tables, 1):
            if not isinstance(table, dict):
                raise row.error(f"option {number} is not an object")
            fields = Fields(table, f"{origin}, option {number}", _SHAPE)
            option = Option(_identifier(fields), _text(fields, "description").strip())
            if options.setdefault(option.id, option) is not option:
                raise InputError(f"{origin}: two options have the id {option.id!r}; give each its own")
        return cls(name, state, question, tuple(options.values()))

    @property
    def opening(self) -> str:
        """Return the start of the message, which depends on the state alone."""
        return f"State:\n{self.state}\n\nQuestion:"

    @property
    def message(self) -> str:
        options = "".join(f"{label}. {at.description}\n" for label, at in zip(LABELS, self.options, strict=False))
        return f"{self.opening} {self.question}\n\nOptions:\n{options}\nAnswer with the letter of one option."


@dataclass(frozen=True, kw_only=True)
class Choice:
    """The model's answer to one question. The lists follow the order of its options."""

    id: str | int
    option_ids: tuple[str | int, ...]
    probabilities: tuple[float, ...]
    """A softmax over the options' labels alone. They rank the options; they are not chances of being right."""
    calibrated: bool = False
    option_logits: tuple[float, ...]
    answer_token_ids: Ids
    allowed_token_mass: float
    """The labels' total probability over the whole vocabulary. If low, the model wanted to say something else."""
    full_vocab_argmax_id: int
    cache_hit: bool
    prefix_tokens: int
    input_tokens: int
    prompt_version: int = PROMPT_VERSION
    prompt_sha256: str
    """Of the rendered prompt, as UTF-8."""
    prefix_sha256: str
    """Of the prefix's token ids, as a JSON list."""
    prefill_seconds: float
    suffix_seconds: float
    graph: str
    runtime: str

    @property
    def best(self) -> str | int:
        """Return the id of the likeliest option; a tie goes to the earlier one."""
        return self.option_ids[self.probabilities.index(max(self.probabilities))]


class Chooser:
    """Answers questions on one graph. Use one for each thread: it keeps the KV cache of the last state."""

    def __init__(self, engine: Engine, tokenizer: Tokenizer, cache: bool = True) -> None:
        self._engine, self._template = engine, ChatTemplate(tokenizer)
        self._caches = cache and GRAPHS[engine.runner.graph].keeps_cache
        self._labels = _label_tokens(self._template, tokenizer)
        self._state: str | None = None
        self._snapshot = EMPTY

    def choose(self, question: Question, origin: str = "the question") -> Choice:
        if len(question.options) > len(self._labels):
            raise InputError(
                f"{origin}: has {len(question.options)} options, but the model has no single token for the label "
                f"{LABELS[len(self._labels)]}; give at most {len(self._labels)}"
            )
        if (size := len(message := question.message)) > MAX_MESSAGE_CHARACTERS:
            raise InputError(f"{origin}: too long: {size:,} characters, over {MAX_MESSAGE_CHARACTERS:,}; shorten it")
        if re.search("[\ud800-\udfff]", message):
            raise InputError(f"{origin}: not valid Unicode: it holds half of a surrogate pair; correct the text")
        try:
            prompt = self._template.prompt(message)
        except InputError as error:
            raise InputError(f"{origin}: {error}") from error
        if len(prompt.ids) > (limit := self._engine.config.context_length):
            raise InputError(
                f"{origin}: too long: the prompt has {len(prompt.ids):,} tokens, and the release reads {limit:,}; "
                "shorten the row, or build with a larger --context-length"
            )

        started, hit = time.perf_counter(), self._caches and question.state == self._state
        if self._caches and not hit:
            self._snapshot, self._state = self._prefill(question), question.state
        # A question can change how the end of the prefix is tokenized, so reuse only the tokens that still match.
        prefix = self._snapshot.rewound(common_length(self._snapshot.ids, prompt.ids[:-1]))
        prefilled = time.perf_counter()
        [(logits, _)] = self._engine.advance([Branch(prefix, prompt.ids[len(prefix.ids) :])])
        finished = time.perf_counter()

        if not np.isfinite(logits).all():
            raise InputError(f"{origin}: the model's logits are not finite; run `vpack verify`")
        labels, logits = list(self._labels[: len(question.options)]), logits.astype(np.float64)
        return Choice(
            id=question.id,
            option_ids=tuple(option.id for option in question.options),
            probabilities=tuple(np.exp(log_softmax(logits[labels])).tolist()),
            option_logits=tuple(logits[labels].tolist()),
            answer_token_ids=tuple(labels),
            allowed_token_mass=float(np.exp(log_softmax(logits)[labels]).sum()),
            full_vocab_argmax_id=int(logits.argmax()),
            cache_hit=hit and bool(prefix.ids),
            prefix_tokens=len(prefix.ids),
            input_tokens=len(prompt.ids),
            prompt_sha256=sha256_bytes(prompt.text.encode()),
            prefix_sha256=sha256_json(prefix.ids),
            prefill_seconds=prefilled - started if self._caches and not hit else 0.0,
            suffix_seconds=finished - prefilled,
            graph=self._engine.runner.graph,
            runtime=self._engine.runner.program.runtime,
        )

    def _prefill(self, question: Question) -> Snapshot:
        """Prefill the common prefix of two prompts with this state, which works for any template."""
        first, second = (self._template.prompt(f"{question.opening} {word}").ids for word in ("What", "Is"))
        return self._engine.prefill(EMPTY, first[: common_length(first, second)])


def _identifier(fields: Fields) -> str | int:
    return fields.get("id", int) if type(fields.values.get("id")) is int else _text(fields, "id")


def _text(fields: Fields, key: str) -> str:
    if not (text := fields.get(key, str)).strip():
        raise fields.error(f"{key} is empty")
    return text


def _label_tokens(template: ChatTemplate, tokenizer: Tokenizer) -> Ids:
    """Find each label's token at the start of a reply, stopping at the first label that is not one distinct token."""
    prompt = template.prompt("?").ids
    tokens: list[int] = []
    for label in LABELS:
        # The spelling with a space is for templates whose last word the label would otherwise run into.
        replies = (template.prompt("?", reply).ids for reply in (label, f" {label}"))
        token = next((ids[-1] for ids in replies if ids[:-1] == prompt), None)
        if token is None or token == tokenizer.special.unk or token in tokens:
            break
        tokens.append(token)
    if len(tokens) < 2:
        raise InputError(
            f"after this model's chat template, the label {LABELS[len(tokens)]} is not one token; use another model"
        )
    return tuple(tokens)
