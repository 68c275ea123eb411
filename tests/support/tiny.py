"""A tiny language for tests: a tokenizer with byte fallback, a two-layer model, and a minimal plugin."""

import random
from dataclasses import replace
from functools import cache

import vpack
from vpack.tokenizer.sentence_piece import SentencePiece, train_pieces

VOCABULARY = "the a cat cats dog sat sits ran on under mat hat rain today and then very small red blue"
WORDS = VOCABULARY.split()


def sentences(count, seed):
    rng = random.Random(seed)
    return [" ".join(rng.choices(WORDS, k=rng.randint(3, 9))) + "." for _ in range(count)]


@cache
def tokenizer():
    return SentencePiece(train_pieces(sentences(300, seed=0), model_type="bpe", vocab_size=320))


CONFIG = vpack.ModelConfig(
    vocab_size=320, context_length=48, d_model=64, n_layers=2, n_heads=2, n_kv_heads=2, head_dim=32, d_ff=96
)
RULES = vpack.TextRules(forbidden_ids=(0, 1, 2), context_must_round_trip=True)
PROMPT = vpack.ReadingPrompt(template=(2, "context", 0, "reading", 0), end_ids=(3,), lm_weight=0.5)
TEXTS = vpack.FixtureTexts(
    tokenization=("the cat", "猫", " two  spaces"),
    scoring=(
        vpack.Pool("the cat", (" sat", " sits on", "s ran"), "st"),
        vpack.Pool("", ("a dog", "a dog ran", "rain")),
        vpack.Pool("a red", (" hat", " 帽"), "ht"),
    ),
    prompts=("the cat", "a small"),
    quality=tuple(" ".join(sentences(4, seed)) for seed in range(1, 7)),
)


def write_model(folder, seed=0, **changes):
    """A vpack bundle; `changes` are fields of the config."""
    config = replace(CONFIG, **changes)
    return vpack.write_bundle(
        folder, vpack.random_weights(config, seed), config, tokenizer(), rules=RULES, original="unchecked"
    )


class Plugin:
    @vpack.hookimpl
    def fixture_texts(self):
        return TEXTS

    @vpack.hookimpl
    def resource_names(self, bundle, recipe):
        return vpack.standard_names("Tiny", bundle, recipe)


class WithoutLogits(Plugin):
    """Traces `rank` with its first three outputs alone."""

    @vpack.hookimpl
    def trace_graph(self, bundle, graph):
        from vpack.graphs.rank.module import Rank  # loads torch

        class OnlyScores(Rank):
            def forward(self, *inputs):
                return super().forward(*inputs)[:3]

        if graph != "rank":
            return None
        module = OnlyScores(vpack.Decoder(bundle.config, bundle.weights))
        return vpack.trace_module(module, vpack.graph_signature(bundle.config, graph))


def build(source, output, plugin=None, **options):
    return vpack.build(
        vpack.Language("xx", plugin or Plugin(), "vpack-xx 1.0"), source=source, output=output, **options
    )
