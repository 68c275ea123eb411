"""The prompts that a `ReadingPrompt` describes, for scoring by reading."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from vpack.errors import InputError, UnscorableError
from vpack.inference.encoder import TextEncoder, quoted
from vpack.model.tokens import Ids


class PromptedIds(NamedTuple):
    prompt: Ids
    output: Ids
    """A candidate's tokens, and the end."""


class Prompter:
    """Makes the prompts for one context and reading."""

    def __init__(self, encoder: TextEncoder, context: str, reading: str, keep_end: bool = False) -> None:
        """`keep_end` starts the context after anything that the model cannot read."""
        if (rules := encoder.rules.reading_prompt) is None:
            raise InputError("this release's model has no prompt for readings; score without --reading")
        self.encoder, self.rules = encoder, rules
        self.reading = encoder.encode(typed := _mapped(reading, rules.reading_map), "the reading")
        if not self.reading:
            raise UnscorableError("the reading is empty; give what was typed, or leave it out", "empty_reading")
        encoder.require_lossless(typed, self.reading, "the reading", "reading")
        context = _mapped(self._end_of(encoder.last_characters(context) if keep_end else context), rules.context_map)
        self.context = encoder.encode(encoder.readable_end(context) if keep_end else context, "the context")
        encoder.require_fit(len(self.prompt(0)), encoder.context_length, "the reading's prompt")

    def prompt(self, room: int) -> Ids:
        """Make the prompt, with as many of the context's last tokens as fit in `room` tokens."""
        spare = room - (len(self.rules.template) - 2 + len(self.reading))
        parts = {"context": self.context[-spare:] if spare > 0 else (), "reading": self.reading}
        template = self.rules.template if parts["context"] else self.rules.without_context or self.rules.template
        return tuple(token for part in template for token in (parts[part] if isinstance(part, str) else (part,)))

    def tokens(self, candidates: Sequence[str]) -> tuple[dict[str, PromptedIds], dict[str, UnscorableError]]:
        """Return the tokens of each candidate that can follow the prompt, and why each other one cannot."""
        found: dict[str, PromptedIds] = {}
        refused: dict[str, UnscorableError] = {}
        for text in dict.fromkeys(candidates):
            try:
                found[text] = self._tokens_of(text)
            except UnscorableError as error:
                refused[text] = error
        return found, refused

    def _tokens_of(self, text: str) -> PromptedIds:
        encoder = self.encoder
        output = (*encoder.encode_candidate("", (), text), *self.rules.end_ids)
        room = encoder.context_length + 1  # the last token is never read
        prompt = self.prompt(room - len(output))
        encoder.require_fit(len(prompt) + len(output), room, f"the reading with the candidate {quoted(text)}")
        return PromptedIds(prompt, output)

    def _end_of(self, context: str) -> str:
        if (most := self.rules.context_characters) is not None:
            context = context[max(0, len(context) - most) :]
        if marks := self.rules.context_after:
            context = context[max(map(context.rfind, marks)) + 1 :].lstrip()
        return context


def _mapped(text: str, pairs: tuple[str, str]) -> str:
    return text.translate({ord(old): new for old, new in zip_longest(*pairs)})
