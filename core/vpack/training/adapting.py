"""A model to go on from: its context and its vocabulary cut to a keyboard's size."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from vpack.errors import InputError
from vpack.parallel import worker_count
from vpack.sources.weights import EMBEDDING, HEAD, machine_memory
from vpack.tokenizer.cut import cut_tokenizer, needed_tokens
from vpack.tokenizer.loss import lost_characters, named
from vpack.tokenizer.sentence_piece import SentencePiece
from vpack.tokenizer.tokenizer_json import TokenizerJson
from vpack.training.corpus import Corpus
from vpack.training.loop import CPU_PART_TOKENS
from vpack.types import POSITIONS, Bundle, ModelConfig, TextRules, Tokenizer

_COUNTED_BYTES = 8_000_000


def cut_model(bundle: Bundle, corpus: Corpus, vocabulary: int | None, context_length: int) -> Bundle:
    """Keep the positions that training reaches, and the `vocabulary` tokens that the text needs most."""
    _require_readable(bundle.tokenizer, corpus.held_out)
    config = replace(bundle.config, context_length=min(context_length, bundle.config.context_length))
    weights, tokenizer, rules = dict(bundle.weights), bundle.tokenizer, bundle.rules
    if POSITIONS in weights:
        weights[POSITIONS] = weights[POSITIONS][: config.context_length]
    if vocabulary is None or vocabulary >= config.vocab_size:
        return replace(bundle, config=config, weights=weights)
    if not isinstance(tokenizer, SentencePiece | TokenizerJson):
        raise InputError("vpack cannot cut a tokenizer of a plugin's own; leave out --vocabulary")
    required = (*rules.start_ids, *rules.stop_ids, *(rules.reading_prompt.ids if rules.reading_prompt else ()))
    kept = needed_tokens(tokenizer, corpus.sample(_COUNTED_BYTES), vocabulary, (*required, *tokenizer.encode("a\n")))
    return replace(
        bundle,
        config=replace(config, vocab_size=len(kept)),
        weights={name: weight[kept] if name in (EMBEDDING, HEAD) else weight for name, weight in weights.items()},
        tokenizer=cut_tokenizer(tokenizer, kept),
        rules=_renumbered(rules, {token: place for place, token in enumerate(kept)}),
    )


def require_training_memory(config: ModelConfig) -> None:
    """Count the source, its copy, two moments, a checkpoint of those three, and each worker's gradients and logits."""
    workers = min(2, worker_count())  # a step of this kind has two parts
    needed = 4 * ((8 + workers) * config.parameter_count + 3 * workers * CPU_PART_TOKENS * config.vocab_size)
    if needed > (total := machine_memory()):
        raise InputError(
            f"training {config.parameter_count:,} parameters needs about {needed / 1e9:,.1f} GB of memory, and this "
            f"machine has {total / 1e9:,.1f} GB; give a smaller --vocabulary or model, or use a larger machine"
        )


def _require_readable(tokenizer: Tokenizer, passages: Sequence[str]) -> None:
    lost = [characters for text in passages if (characters := lost_characters(tokenizer, text))]
    if 2 * len(lost) > len(passages):
        raise InputError(
            f"the model has no tokens for characters in most lines of the text, such as {named(lost[0])}; "
            "choose a model for this language, or leave out --from to train a new one"
        )


def _renumbered(rules: TextRules, new: Mapping[int, int]) -> TextRules:
    """A forbidden token may be gone. The others were kept."""

    def ids(parts: Iterable[Any]) -> tuple[Any, ...]:
        return tuple(new.get(part, part) for part in parts if isinstance(part, str) or part in new)

    if prompt := rules.reading_prompt:
        other = prompt.without_context and ids(prompt.without_context)
        prompt = replace(prompt, template=ids(prompt.template), without_context=other, end_ids=ids(prompt.end_ids))
    return replace(
        rules,
        forbidden_ids=ids(rules.forbidden_ids),
        stop_ids=ids(rules.stop_ids),
        start_ids=ids(rules.start_ids),
        reading_prompt=prompt,
    )
