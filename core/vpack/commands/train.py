"""`train`: a text file in, a bundle out."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from vpack.errors import InputError
from vpack.io.folders import check_destination
from vpack.io.hashes import sha256_bytes
from vpack.messages import Progress, Step, silent
from vpack.model.weights import version_digits
from vpack.parallel import single_threaded
from vpack.plugins.language import Language, language_for
from vpack.sources.bundle import FORMAT, write_bundle
from vpack.training.corpus import first_bytes, read_corpus, train_tokenizer
from vpack.types import ModelConfig, Provenance

DEFAULT_STEPS, MIN_DEFAULT_STEPS, MAX_STEPS = 1500, 40, 1_000_000
_PASSES = 5
"""By default the text is read at most this often, as more passes would overfit."""
_SIZES = {"d_model": 128, "n_layers": 3, "n_heads": 4, "n_kv_heads": 4, "head_dim": 32, "d_ff": 288}
_MOST_BYTES_PER_TOKEN = 8


@dataclass(frozen=True, kw_only=True)
class Trained:
    output: Path
    parameters: int
    vocab_size: int
    steps: int
    seed: int
    held_out_loss: float
    """The saved model's, in nats for each token, on lines that it was not trained on.

    It compares only runs with the same tokenizer.
    """
    losses: dict[int, float]
    """The held-out loss by step, from 0."""
    seconds: float
    notes: tuple[str, ...] = ()


def train(
    lang: str | Language,
    text: Path | str,
    output: Path | str,
    *,
    steps: int | None = None,
    seed: int = 0,
    licence: str | None = None,
    credits: Sequence[str] = (),
    force: bool = False,
    progress: Progress = silent,
) -> Trained:
    """Train a tokenizer and a small model on a text file, and write them as a bundle for `vpack build --source`.

    The same text, steps and seed give the same bytes on one machine. `licence` and `credits` go into the provenance.
    The language needs no plugin: the bundle keeps some held-out lines for the gates.
    """
    started, text, output = time.perf_counter(), Path(text), Path(output)
    if steps is not None and not 1 <= steps <= MAX_STEPS:
        raise InputError(f"--steps is {steps:,}; give from 1 to {MAX_STEPS:,}, or leave it out")
    if seed < 0:
        raise InputError(f"--seed is {seed}; give 0 or more")
    language = language_for(lang) if isinstance(lang, str) else lang
    setup = language.training_setup()
    check_destination(output, force, [text], FORMAT)
    corpus = read_corpus(text, seed)

    progress(Step("Training the tokenizer"))
    tokenizer = train_tokenizer(corpus.training, setup)
    from vpack.training.loop import BATCH_TOKENS, fit  # loads torch, so after the quick refusals

    used = first_bytes(corpus.training, max(steps or 0, DEFAULT_STEPS) * BATCH_TOKENS * _MOST_BYTES_PER_TOKEN)
    passages, held_out = ([*map(tokenizer.encode, part)] for part in (used, corpus.held_out))
    tokens = sum(len(ids) + 1 for ids in passages)
    steps = steps or min(DEFAULT_STEPS, max(MIN_DEFAULT_STEPS, _PASSES * tokens // BATCH_TOKENS))
    config = ModelConfig(vocab_size=tokenizer.vocab_size, context_length=setup.context_length, **_SIZES)  # type: ignore[arg-type]
    with single_threaded():
        model, losses = fit(config, passages, held_out, steps, seed, progress)
        digits = version_digits({name: tensor.numpy() for name, tensor in model.state_dict().items()})
        provenance = Provenance(
            architecture=setup.architecture,
            version=f"{language.code}-step{steps}-{digits}",
            sha256="",
            language=language.code,
            licence=licence,
            details={
                "checkpoint_step": steps,
                "seed": seed,
                "text_lines": len(used),
                "text_sha256": sha256_bytes("\n".join(used).encode()),
                "credits": list(credits),
            },
        )
        # The passages are single lines, so a token that the language keeps for a line break was never met.
        has_token = any("\n" in symbol for symbol in setup.user_symbols)
        rules = replace(setup.rules, knows_line_breaks=False) if has_token else setup.rules
        write_bundle(
            output,
            model.state_dict(),
            config,
            tokenizer,
            original=model,
            texts=corpus.held_out,
            provenance=provenance,
            rules=rules,
            force=force,
        )
    return Trained(
        output=output,
        parameters=config.parameter_count,
        vocab_size=config.vocab_size,
        steps=steps,
        seed=seed,
        held_out_loss=losses[steps],
        losses=losses,
        seconds=round(time.perf_counter() - started, 1),
        notes=language.notes,
    )
