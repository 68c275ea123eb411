"""`train`: text in, and perhaps a model to go on from; a bundle out."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from vpack.building.start_token import with_start_token
from vpack.errors import InputError
from vpack.io.folders import check_destination
from vpack.lexicon.counting import SAMPLED_BYTES, count_words
from vpack.lexicon.words import Words
from vpack.messages import Progress, Step, silent
from vpack.model.weights import version_digits
from vpack.parallel import single_threaded
from vpack.plugins.language import Language, language_for
from vpack.release.footprint import fitting_vocabulary
from vpack.sources.bundle import FORMAT, source_or_starter, write_bundle
from vpack.sources.hugging_face.hub import collecting_offline_warnings
from vpack.tokenizer.sentence_piece import SentencePiece
from vpack.training import sizes
from vpack.training.checkpoint import Checkpoint, working_folder
from vpack.training.corpus import check_texts, open_corpus
from vpack.training.scratch import model_config, new_model, train_tokenizer
from vpack.types import Bundle, FixtureTexts, ModelConfig, Provenance, Weights


@dataclass(frozen=True, kw_only=True)
class Trained:
    output: Path
    parameters: int
    vocab_size: int
    steps: int
    tokens_per_step: int
    seed: int
    device: str
    held_out_loss: float
    """The saved model's, in nats for each token, on lines that it was not trained on.

    It compares only runs with the same tokenizer.
    """
    losses: dict[int, float]
    """The held-out loss by step, from 0."""
    resumed_at: int
    """The steps that an interrupted run had already taken."""
    tokens_per_second: float
    seconds: float
    notes: tuple[str, ...] = ()


def train(
    lang: str | Language,
    text: Path | str | Sequence[Path | str],
    output: Path | str,
    *,
    parameters: int | str | None = None,
    vocabulary: int | None = None,
    source: Path | str | None = None,
    tokenizer: Path | str | None = None,
    device: str = "cpu",
    steps: int | None = None,
    seed: int = 0,
    licence: str | None = None,
    credits: Sequence[str] = (),
    force: bool = False,
    progress: Progress = silent,
) -> Trained:
    """Train a model on one text file or several, and write it as a bundle for `vpack build --source`.

    The model and its tokenizer are new, or else `source`'s, cut to `vocabulary` tokens. The same call goes on with
    an interrupted run, and on one machine's CPU gives the same bytes. `licence` and `credits` go into the provenance.
    The language needs no plugin: the bundle keeps some held-out lines for the gates.
    """
    started, output = time.perf_counter(), Path(output)
    texts = [Path(text)] if isinstance(text, os.PathLike | str) else [*map(Path, text)]
    size = None if parameters is None else sizes.parameter_count(parameters)
    _check_options(size, vocabulary, source, tokenizer, device, steps, seed)
    language = language_for(lang) if isinstance(lang, str) else lang
    setup = language.training_setup()
    check_texts(texts)
    check_destination(output, force, texts, FORMAT)
    from vpack.training.devices import torch_device  # these load torch, so after the quick refusals
    from vpack.training.run import trainer_for

    where = torch_device(device)
    base = None if source is None else _load(language, source, tokenizer, progress)
    check_destination(output, force, base.files if base else (), FORMAT)
    earlier = base.texts if base else ()
    with working_folder(output) as folder, open_corpus(texts, seed, folder, progress, earlier) as corpus:
        options = {"--parameters": size, "--vocabulary": vocabulary, "--steps": steps, "--seed": seed}
        inputs = {"--lang": language.code, "--text": corpus.sha256, "--from": base and base.sha256}
        checkpoint = Checkpoint(folder, inputs | options)
        saved, pieces = checkpoint.read(), None
        if base:
            from vpack.training.adapting import cut_model, require_training_memory

            progress(Step("Preparing the model"))
            openings = FixtureTexts(tokenization=(), scoring=(), prompts=(), quality=tuple(corpus.held_out))
            start = with_start_token(replace(base, notes=()), openings, None)
            start = cut_model(start, corpus, vocabulary, setup.context_length)
            require_training_memory(start.config)
        else:
            if (pieces := saved.get("pieces")) is None:
                progress(Step("Training the tokenizer"))
                pieces = train_tokenizer(corpus, setup, vocabulary or sizes.default_vocabulary(setup.vocab_size, size))
            start = new_model(SentencePiece(pieces), setup, size, seed)
        notes = [*_notes(start, base, vocabulary), *language.notes]
        if remedy := _size_remedy(start.config, None if base else size):
            notes.append(f"It is too large for a keyboard's memory; to fit, {remedy}.")
            progress(Step(f"Too large for a keyboard: {remedy}"))  # before hours are spent
        with single_threaded():
            trainer = trainer_for(start, corpus, where, is_adapting=bool(base), parameters=size, steps=steps, seed=seed)
            if saved:
                trainer.resume(saved)
            resumed_at, saved = trainer.step, {}
            speed = trainer.run(lambda: checkpoint.write(pieces=pieces, **trainer.state()), progress)
            model = trainer.model.cpu()
            weights = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
            details = {"seed": seed, "text_lines": corpus.count, "text_sha256": corpus.sha256}
            write_bundle(
                output,
                weights,
                start.config,
                start.tokenizer,
                original=model,
                texts=corpus.held_out,
                words=count_words(corpus.sample(SAMPLED_BYTES), Words(start.rules.words, language.code), start.words),
                provenance=_provenance(start, weights, language.code, trainer.steps, details, licence, credits),
                rules=start.rules,
                compared=start.compared,
                padded_vocabulary=start.tokenizer.vocab_size < start.config.vocab_size,
                force=force,
            )
        checkpoint.remove()
    return Trained(
        output=output,
        parameters=start.config.parameter_count,
        vocab_size=start.config.vocab_size,
        steps=trainer.steps,
        tokens_per_step=trainer.batches.tokens,
        seed=seed,
        device=device,
        held_out_loss=trainer.losses[trainer.steps],
        losses=trainer.losses,
        resumed_at=resumed_at,
        tokens_per_second=round(speed),
        seconds=round(time.perf_counter() - started, 1),
        notes=tuple(notes),
    )


def _check_options(
    size: int | None,
    vocabulary: int | None,
    source: object,
    tokenizer: object,
    device: str,
    steps: int | None,
    seed: int,
) -> None:
    sizes.require_within("--steps", steps, 1, sizes.MAX_STEPS)
    sizes.require_within("--vocabulary", vocabulary, sizes.MIN_VOCABULARY, sizes.MAX_VOCABULARY)
    if seed < 0:
        raise InputError(f"--seed is {seed}; give 0 or more")
    if device not in sizes.DEVICES:
        raise InputError(f"--device is {device!r}; give cpu, cuda for an NVIDIA GPU, or mps for Apple's")
    if source is not None and size:
        raise InputError("--from keeps its model's layers, so leave out --parameters; --vocabulary makes it smaller")
    if source is None and tokenizer:
        raise InputError("--tokenizer is that of the model in --from; a new model gets its own, so leave it out")


def _load(language: Language, source: Path | str, tokenizer: Path | str | None, progress: Progress) -> Bundle:
    wanted = source_or_starter(source, Path(tokenizer) if tokenizer else None)
    progress(Step("Loading the model"))
    try:
        with collecting_offline_warnings() as warnings:
            bundle = language.load_bundle(wanted)
    except InputError as error:
        raise InputError(str(error).replace("--source", "--from").replace("build it with", "train it with")) from None
    if bundle.forward is not None:
        raise InputError(
            f"{wanted}: has an architecture of the plugin's own, which vpack cannot train; use its own code"
        )
    return replace(bundle, notes=(*bundle.notes, *warnings))


def _size_remedy(config: ModelConfig, parameters: int | None) -> str | None:
    """Say what would bring a model within a keyboard's memory, unless it is already."""
    if (tokens := fitting_vocabulary(config)) == config.vocab_size:
        return None
    # A new model with fewer tokens gets wider, and so may need fewer still.
    while parameters and tokens:
        if (fewer := fitting_vocabulary(model_config(parameters, tokens, config.context_length))) == tokens:
            break
        tokens = fewer
    return f"give --vocabulary {tokens}" if tokens else "choose a smaller model, as no --vocabulary is enough"


def _notes(start: Bundle, base: Bundle | None, vocabulary: int | None) -> Iterator[str]:
    yield from base.notes if base else ()
    if start.rules.reading_prompt and base:
        yield "Training saw no readings, so the model may convert them worse now; measure it with `vpack evaluate`."
    if vocabulary and (found := start.config.vocab_size) < vocabulary:
        yield f"The {'model' if base else 'text'} has only {found:,} of the {vocabulary:,} tokens asked for."


def _provenance(
    start: Bundle,
    weights: Weights,
    language: str,
    steps: int,
    details: Mapping[str, object],
    licence: str | None,
    credits: Sequence[str],
) -> Provenance:
    """A model that goes on from another keeps its licence and its credits, and names it."""
    earlier = start.provenance
    origin = {"trained_from": {"version": earlier.version, "sha256": earlier.sha256}} if earlier.sha256 else {}
    # By this name a plugin knows the model's line, and so its reading prompt.
    origin |= {key: value for key, value in earlier.details.items() if key == "release_name"}
    credits = [*dict.fromkeys([*earlier.details.get("credits", ()), *credits])]
    return Provenance(
        architecture=earlier.architecture,
        version=f"{language}-step{steps}-{version_digits(weights)}",
        sha256="",
        language=language,
        licence=licence or earlier.licence,
        details={"checkpoint_step": steps, **details, "credits": credits, **origin},
    )
