"""A model's chat template, rendered in Jinja's sandbox with the settings that transformers uses."""

import json
import re
import secrets
from dataclasses import dataclass
from datetime import date
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from vpack.errors import InputError
from vpack.tokenizer.sentence_piece import SentencePiece
from vpack.tokenizer.settings import ROLES, named_token, token_pattern
from vpack.tokenizer.tokenizer_json import TokenizerJson
from vpack.types import Tokenizer


@dataclass(frozen=True)
class Prompt:
    text: str
    ids: tuple[int, ...]


class ChatTemplate:
    """Turns one user message into a prompt, with the generation prompt on and thinking off."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        if not isinstance(tokenizer, SentencePiece | TokenizerJson) or not (source := _source(tokenizer)):
            raise InputError(
                "this model has no chat template; build a release of a chat model, "
                "whose tokenizer_config.json or chat_template.jinja holds one"
            )
        self._tokenizer = tokenizer
        self._variables = {key: text for key in ROLES if (text := named_token(tokenizer.settings, key))}
        self._control = token_pattern(tokenizer.controls)
        self._secret = secrets.token_hex(16)
        self._mask = re.compile(rf"<{self._secret}:(\d+)>")
        # The date is fixed here, so that a run which passes midnight keeps its cached prefix.
        environment = _environment(date.today())
        try:
            self._template = environment.from_string(source)
        except TemplateError as error:
            raise InputError(f"the model's chat template is not valid Jinja ({error}); restore it") from None

    def prompt(self, message: str, reply: str = "") -> Prompt:
        """Render the prompt, then the start of a reply. Control tokens in the message are encoded as plain text."""
        # Swap the message's control tokens for masks, so that the split finds only the template's own.
        masked = self._control.sub(lambda match: f"<{self._secret}:{self._tokenizer.controls[match[0]]}>", message)
        pieces = self._control.split(self._render(masked))
        pieces[::2] = [self._mask.sub(lambda match: self._tokenizer.piece(int(match[1])), at) for at in pieces[::2]]
        pieces[-1] += reply
        parts = [self._tokenizer.controls[piece] if index % 2 else piece for index, piece in enumerate(pieces)]
        return Prompt("".join(pieces), tuple(self._tokenizer.encode_parts(parts)))

    def _render(self, message: str) -> str:
        try:
            return self._template.render(
                messages=[{"role": "user", "content": message}],
                tools=None,
                documents=None,
                add_generation_prompt=True,
                enable_thinking=False,
                **self._variables,
            )
        except Exception as error:  # a template can fail in any way that an expression can
            raise InputError(f"the model's chat template fails on a user's message: {error}") from error


def _source(tokenizer: SentencePiece | TokenizerJson) -> str | None:
    source = tokenizer.settings.get("chat_template")
    if isinstance(source, list):  # several, each with a name
        source = next((at.get("template") for at in source if isinstance(at, dict) and at.get("name") == "default"), "")
    return source if isinstance(source, str) else None


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's text for training, and adds nothing to a prompt."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _environment(today: date) -> ImmutableSandboxedEnvironment:
    def raise_exception(message: str) -> NoReturn:
        raise TemplateError(message)

    def tojson(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
        return json.dumps(value, ensure_ascii=ensure_ascii, **options)  # Jinja's own filter escapes HTML

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, loopcontrols]
    )
    environment.filters["tojson"] = tojson
    environment.globals.update(raise_exception=raise_exception, strftime_now=today.strftime)
    return environment
