"""A tiny untrained model that fits a language's texts, for a plugin that has no starter."""

from collections.abc import Sequence
from pathlib import Path

from vpack.contracts.bundle import Bundle, Provenance
from vpack.contracts.model import ModelConfig
from vpack.model.generated import random_weights
from vpack.plugins.language import Language, load_language
from vpack.sources.bundle import write_bundle
from vpack.tokenizer import SentencePiece
from vpack.tokenizer.training import train_pieces

_MIN_CONTEXT = 64
_FIXED_PIECES, _MERGES = 4 + 256, 128


def write_tiny_model(lang: str | Language, folder: Path | str) -> Path:
    """Write a bundle with seeded weights and a tokenizer trained on the plugin's texts, and return its folder."""
    language = load_language(lang) if isinstance(lang, str) else lang
    # The hook takes a bundle, so a first one stands in, with room for any text.
    texts = language.fixture_texts(_bundle(_train(["a"]), context_length=4096))
    whole = [pool.context + text for pool in texts.scoring for text in ("", *pool.candidates)] + list(texts.prompts)
    tokenizer = _train([*whole, *texts.tokenization, *texts.quality])
    bundle = _bundle(tokenizer, max(_MIN_CONTEXT, *(len(tokenizer.encode(text)) + 2 for text in whole)))
    return write_bundle(folder, bundle.weights, bundle.config, tokenizer, provenance=bundle.provenance)


def _bundle(tokenizer: SentencePiece, context_length: int) -> Bundle:
    sizes = {"vocab_size": tokenizer.vocab_size, "context_length": context_length}
    config = ModelConfig(**sizes, d_model=64, n_layers=1, n_heads=2, n_kv_heads=2, head_dim=32, d_ff=96)  # type: ignore[arg-type]
    return Bundle(
        config=config,
        weights=random_weights(config),
        tokenizer=tokenizer,
        provenance=Provenance(architecture="vpack_decoder", version="generated", sha256=""),
        sha256="",
        files={},
    )


def _train(texts: Sequence[str]) -> SentencePiece:
    sentences = ["a", *(text[:1000] for text in texts if text)]  # the trainer skips longer ones
    size = _FIXED_PIECES + len(set("a".join(texts))) + _MERGES
    return SentencePiece(train_pieces(sentences, model_type="bpe", vocab_size=size, hard_vocab_limit=False))
