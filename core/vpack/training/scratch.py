"""A model to train from nothing: its tokenizer, its shape and its first weights."""

from dataclasses import replace

import numpy as np

from vpack.errors import InputError
from vpack.tokenizer.sentence_piece import FIXED_PIECES, SentencePiece, train_pieces
from vpack.training.corpus import Corpus
from vpack.types import Array, Bundle, ModelConfig, Provenance, TrainingSetup

_SAMPLE_BYTES_PER_PIECE, _FEWEST_BYTES_PER_PIECE = 500, 100
_HEAD_WIDTH = _BLOCK = 32
"""Every width is a multiple of the block that the recipes compress."""
_WIDTH_PER_LAYER, _SMALLEST_WIDTH, _DEFAULT_WIDTH = 48, 32, 128


def new_model(tokenizer: SentencePiece, setup: TrainingSetup, parameters: int | None, seed: int) -> Bundle:
    config = model_config(parameters, tokenizer.vocab_size, setup.context_length)
    # The passages are single lines, so a token that the language keeps for a line break is never met.
    has_token = any("\n" in symbol for symbol in setup.user_symbols)
    return Bundle(
        config=config,
        weights=_initial_weights(config, seed),
        tokenizer=tokenizer,
        provenance=Provenance(architecture=setup.architecture, version="", sha256=""),
        sha256="",
        files={},
        rules=replace(setup.rules, knows_line_breaks=False) if has_token else setup.rules,
    )


def train_tokenizer(corpus: Corpus, setup: TrainingSetup, most: int) -> bytes:
    """Train a unigram model that holds any text. Its size follows the text's, so that every piece is seen often."""
    # A line that is there many times slows the trainer down a lot, and tells it nothing more.
    sample = list(dict.fromkeys(corpus.sample(_SAMPLE_BYTES_PER_PIECE * max(most, 8192))))
    sample = [text.replace("\u2585", " ") for text in sample]  # the trainer skips a line with its own sign for unknown
    fixed = FIXED_PIECES + len(setup.control_symbols) + len(setup.user_symbols)
    characters, length = len(set("".join(sample))), sum(len(text.encode()) for text in sample)
    size = min(most, fixed + characters + length // _FEWEST_BYTES_PER_PIECE + 64)
    # The rarest characters fall back to bytes. sentencepiece allows that for at most 2% of the text.
    coverage = 0.9995 if fixed + characters < size else 0.98
    try:
        return train_pieces(
            sample,
            model_type="unigram",
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=coverage,
            control_symbols=list(setup.control_symbols),
            user_defined_symbols=list(setup.user_symbols),
        )
    except RuntimeError as error:
        cause = str(error).rpartition("] ")[2].partition(". ")[0]
        remedy = "its common characters need more, so give a larger --vocabulary"
        raise InputError(
            f"the text gives no tokenizer of {size:,} tokens ({cause}); "
            f"{remedy if fixed + characters >= size else 'is it ordinary text?'}"
        ) from None


def model_config(parameters: int | None, vocab_size: int, context_length: int) -> ModelConfig:
    """Give the widest decoder of at most so many parameters whose depth is in proportion. None is width 128."""

    def proportioned(width: int) -> ModelConfig:
        return ModelConfig(
            vocab_size=vocab_size,
            context_length=context_length,
            d_model=width,
            n_layers=max(2, round(width / _WIDTH_PER_LAYER)),
            n_heads=width // _HEAD_WIDTH,
            n_kv_heads=width // _HEAD_WIDTH,
            head_dim=_HEAD_WIDTH,
            d_ff=width * 9 // 4 // _BLOCK * _BLOCK,
        )

    if parameters is None:
        return proportioned(_DEFAULT_WIDTH)
    if (config := proportioned(_SMALLEST_WIDTH)).parameter_count > parameters:
        raise InputError(
            f"a model of {vocab_size:,} tokens has at least {config.parameter_count:,} parameters; "
            "give more --parameters or a smaller --vocabulary"
        )
    while (wider := proportioned(config.d_model + _BLOCK)).parameter_count <= parameters:
        config = wider
    # What is left goes to more layers, up to twice as many, and then to wider feed-forward layers.
    deeper = (replace(config, n_layers=layers) for layers in range(2 * config.n_layers, 0, -1))
    config = next(each for each in deeper if each.parameter_count <= parameters)
    spare = (parameters - config.parameter_count) // (3 * config.d_model * config.n_layers)
    return replace(config, d_ff=config.d_ff + spare // _BLOCK * _BLOCK)


def _initial_weights(config: ModelConfig, seed: int) -> dict[str, Array]:
    random = np.random.default_rng(seed)

    def initial(name: str, shape: tuple[int, ...]) -> Array:
        if len(shape) == 1:
            return np.ones(shape)
        if name.endswith(("projection.weight", "down.weight")):
            return np.zeros(shape)  # each block starts as the identity
        return random.normal(0, 0.03 if "embedding" in name else 0.6 / shape[1] ** 0.5, shape)

    return {name: initial(name, shape).astype(np.float32) for name, shape in config.weight_shapes().items()}
