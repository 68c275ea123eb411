"""`export`: turn any source into vpack's own bundle."""

from dataclasses import dataclass, replace
from pathlib import Path

from vpack.errors import CheckError, InputError
from vpack.gates.noise import measure_noise
from vpack.graphs.checks.tolerance import compare
from vpack.io.folders import MANIFEST, check_destination
from vpack.io.hashes import FileRecord, inventory
from vpack.model.tokens import log_softmax
from vpack.parallel import exclusive, single_threaded
from vpack.plugins.language import language_for
from vpack.sources.bundle import FORMAT, UNCHECKED, write_bundle
from vpack.sources.frozen import freeze
from vpack.sources.hugging_face.hub import collecting_offline_warnings
from vpack.types import Bundle, FrozenOutputs, Source

_CHECKED_TOKENS, _FROZEN_TOKENS = 64, 512
_UNCHECKED_NOTE = (
    "The source has no outputs of its author's code that a bundle can hold, so the gate `reference` will not run "
    "without --reference."
)


@dataclass(frozen=True)
class Exported:
    output: Path
    sha256: str
    """The value for `source_sha256` that pins this bundle."""
    files: dict[str, FileRecord]
    notes: tuple[str, ...] = ()
    """What the user should know about how the source was read."""


@exclusive()
def export(
    lang: str,
    source: Path | str | None,
    output: Path | str,
    *,
    tokenizer: Path | str | None = None,
    force: bool = False,
) -> Exported:
    """Write a bundle that builds the same packages as the source, and needs no pickle and no transformers."""
    language, folder = language_for(lang, source is not None), Path(output)
    wanted = Source.parse(source, Path(tokenizer) if tokenizer else None)
    check_destination(folder, force, filter(None, (wanted.path, wanted.tokenizer)), FORMAT)
    with collecting_offline_warnings() as warnings:
        bundle = language.load_bundle(wanted)
    check_destination(folder, force, bundle.files, FORMAT)  # only loading tells where a starter or a hub model is
    if bundle.forward is not None:
        raise InputError(
            f"{wanted}: has an architecture of the plugin's own, which a bundle cannot hold; build it directly"
        )
    frozen = _frozen_original(bundle) or bundle.frozen
    write_bundle(
        folder,
        bundle.weights,
        bundle.config,
        bundle.tokenizer,
        original=frozen or UNCHECKED,
        texts=bundle.texts,
        words=bundle.words,
        provenance=bundle.provenance,
        rules=bundle.rules,
        compared=bundle.compared,
        padded_vocabulary=bundle.tokenizer.vocab_size < bundle.config.vocab_size,
        force=force,
    )
    files = inventory(folder)
    left = [f"A bundle does not hold {name}: a build needs its file again, with --asset." for name in bundle.resources]
    left += [] if frozen else [_UNCHECKED_NOTE]
    left += [] if bundle.texts or language.has_plugin else ["It holds no text for the gates, so a build needs --texts."]
    return Exported(folder, files[MANIFEST].sha256, files, (*bundle.notes, *left, *warnings, *language.notes))


def _frozen_original(bundle: Bundle) -> FrozenOutputs | None:
    """Freeze the original implementation's outputs for later builds, and compare vpack's decoder with it now."""
    if bundle.original is None:
        return None
    from vpack.model.decoder import Decoder

    original = bundle.original.load()
    config = replace(bundle.config, context_length=min(_FROZEN_TOKENS, bundle.config.context_length))
    with single_threaded(load_torch=True):  # for the same bytes on any number of cores
        frozen = freeze(lambda ids: original(ids[0].tolist()), config, bundle.tokenizer)
    ids = tuple(frozen.ids[:_CHECKED_TOKENS].tolist())
    config = config if config.rotary else bundle.config
    logits = original(ids), Decoder(config, bundle.weights).sequence_logits(ids)
    if not (agreement := compare(*map(log_softmax, logits))).passed:
        agreement = agreement.widened(measure_noise(bundle, [ids], False, original).allowance.predictions)
    if not agreement.passed:
        raise CheckError(f"vpack's decoder disagrees with {bundle.original.name} on this model: {agreement}")
    return frozen
