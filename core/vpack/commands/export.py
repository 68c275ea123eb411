"""`export`: turn any source into vpack's own bundle."""

from dataclasses import dataclass, replace
from pathlib import Path

from vpack.errors import CheckError, InputError
from vpack.gates.noise import measure_noise
from vpack.graphs.checks.tolerance import compare
from vpack.io.folders import MANIFEST, check_destination
from vpack.io.hashes import FileRecord, inventory
from vpack.model.tokens import log_softmax
from vpack.parallel import exclusive
from vpack.plugins.language import Language, load_language
from vpack.sources.bundle import FORMAT, write_bundle
from vpack.sources.hugging_face.hub import collecting_offline_warnings
from vpack.types import Bundle, Source

_CHECKED_TOKENS = 64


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
    language, folder = load_language(lang), Path(output)
    wanted = Source.parse(source, Path(tokenizer) if tokenizer else None)
    check_destination(folder, force, filter(None, (wanted.path, wanted.tokenizer)), FORMAT)
    with collecting_offline_warnings() as warnings:
        bundle = language.load_bundle(wanted)
    check_destination(folder, force, bundle.files, FORMAT)  # only loading tells where a starter or a hub model is
    if bundle.forward is not None:
        raise InputError(
            f"{wanted}: has an architecture of the plugin's own, which a bundle cannot hold; build it directly"
        )
    _check_against_original(bundle, language)
    write_bundle(
        folder,
        bundle.weights,
        bundle.config,
        bundle.tokenizer,
        original=bundle.frozen,
        provenance=bundle.provenance,
        rules=bundle.rules,
        compared=bundle.compared,
        padded_vocabulary=bundle.tokenizer.vocab_size < bundle.config.vocab_size,
        force=force,
    )
    files = inventory(folder)
    left = [f"A bundle does not hold {name}: a build needs its file again, with --asset." for name in bundle.resources]
    return Exported(folder, files[MANIFEST].sha256, files, (*bundle.notes, *left, *warnings))


def _check_against_original(bundle: Bundle, language: Language) -> None:
    """Compare vpack's decoder with the original implementation, which later builds from the bundle cannot do."""
    if bundle.original is None:
        return
    from vpack.model.decoder import Decoder

    length = min(_CHECKED_TOKENS, bundle.config.context_length)
    ids = tuple(bundle.tokenizer.encode(" ".join(language.fixture_texts(bundle).quality))[:length])
    config = replace(bundle.config, context_length=length) if bundle.config.rotary else bundle.config
    original = bundle.original.load()
    logits = original(ids), Decoder(config, bundle.weights).sequence_logits(ids)
    if not (agreement := compare(*map(log_softmax, logits))).passed:
        agreement = agreement.widened(measure_noise(bundle, [ids], False, original).allowance.predictions)
    if not agreement.passed:
        raise CheckError(f"vpack's decoder disagrees with {bundle.original.name} on this model: {agreement}")
