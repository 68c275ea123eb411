"""Everything that a build asks of the plugin and the source, checked before the long work begins."""

import re
from dataclasses import dataclass, replace

from vpack.compression.plan import check_overrides
from vpack.compression.texts import read_excerpts
from vpack.config.settings import DEFAULT_MAX_CONTEXT, MIN_CONTEXT, Settings
from vpack.contracts.bundle import Bundle, Source
from vpack.contracts.graph import GRAPH_ROLES
from vpack.contracts.model import POSITIONS
from vpack.contracts.recipe import FP32, Recipe
from vpack.contracts.resources import COMPILED_SUFFIX, PACKAGE_SUFFIX, ResourceNames
from vpack.contracts.text import FixtureTexts
from vpack.errors import InputError, UnscorableError
from vpack.inference.texts import TextEncoder
from vpack.plugins.answers import BadAnswerError, check_names
from vpack.plugins.language import Language
from vpack.sources.weights import require_memory

STARTER_NOTE = (
    "This is the starter model: a tiny one, for trying vpack and wiring up an app. Build your own with --source."
)
_NOTHING_NOTE = "No weight was selected for compression, so this is an fp32 build and is named as one."


@dataclass(frozen=True)
class Inputs:
    bundle: Bundle
    recipe: Recipe
    names: ResourceNames
    texts: FixtureTexts
    model_version: str
    whole: Bundle
    """The source as it was read, before it was cut to the context length."""

    @property
    def encoder(self) -> TextEncoder:
        return TextEncoder(self.bundle.tokenizer, self.bundle.rules, self.bundle.config.context_length)

    @property
    def notes(self) -> tuple[str, ...]:
        return (*([STARTER_NOTE] if self.bundle.provenance.starter else []), *self.names.notes)


def gather_inputs(language: Language, settings: Settings) -> Inputs:
    source, recipe = settings.parsed_source, settings.parsed_recipe
    if settings.calibration:
        read_excerpts(settings.calibration)
    whole = language.load_bundle(source)
    if settings.source_sha256 not in (None, whole.sha256):
        raise InputError(
            f"{source}: its SHA-256 is {whole.sha256}, but source_sha256 pins {settings.source_sha256}; "
            "restore the pinned source, or pin this one"
        )
    bundle = _with_context_length(whole, settings)
    require_memory(bundle.config, str(source), bundle.config.context_length)
    check_overrides(recipe, [name for name, weight in bundle.weights.items() if weight.ndim == 2])
    names, version = _names_and_version(language, settings, bundle, recipe)
    inputs = Inputs(bundle, recipe, names, language.fixture_texts(bundle), version, whole)
    _check_texts(inputs, language, source)
    return inputs


def uncompressed(inputs: Inputs, language: Language, settings: Settings) -> Inputs:
    """For a build that turns out to have nothing to compress: an FP32 package is not called INT8."""
    recipe = Recipe(FP32)
    names, version = _names_and_version(language, settings, inputs.bundle, recipe)
    names = replace(names, notes=(_NOTHING_NOTE, *names.notes))
    return replace(inputs, recipe=recipe, names=names, model_version=version)


def _names_and_version(
    language: Language, settings: Settings, bundle: Bundle, recipe: Recipe
) -> tuple[ResourceNames, str]:
    names = _renamed(language.resource_names(bundle, settings.graphs, recipe, settings.merge), bundle, settings)
    version = settings.model_version or f"{bundle.provenance.version}-{recipe.name}-v1"
    if bundle.provenance.starter and "starter" not in version.lower():
        version = f"starter-{version}"
    return names, version


def _with_context_length(bundle: Bundle, settings: Settings) -> Bundle:
    longest = bundle.config.context_length
    length = settings.context_length or min(longest, DEFAULT_MAX_CONTEXT)
    if length > longest:
        raise InputError(
            f"--context-length is {length}, but {settings.parsed_source} has {longest} positions; ask for fewer"
        )
    if length < MIN_CONTEXT:
        raise InputError(f"{settings.parsed_source}: has {length} positions; the gates need {MIN_CONTEXT} or more")
    weights = dict(bundle.weights)
    if bundle.forward is None and POSITIONS in weights:
        weights[POSITIONS] = weights[POSITIONS][:length]
    return replace(bundle, config=replace(bundle.config, context_length=length), weights=weights)


def _renamed(names: ResourceNames, bundle: Bundle, settings: Settings) -> ResourceNames:
    """With the names that the config sets. It may give a package's with or without the extension."""
    chosen: dict[str, str] = {
        key: name.removesuffix(PACKAGE_SUFFIX).removesuffix(COMPILED_SUFFIX)
        for key, name in settings.resource_names.items()
    }
    packages = {graph: chosen.pop(graph) for graph in GRAPH_ROLES if graph in chosen}
    # A plugin's note on one of its own names is moot once the config has replaced that name.
    replaced = {
        old
        for key, name in (packages | chosen).items()
        if (old := names.packages.get(key) if key in packages else getattr(names, key)) not in (None, name)
    }
    notes = tuple(
        note for note in names.notes if not any(re.search(rf"\b{re.escape(str(old))}\b", note) for old in replaced)
    )
    names = replace(names, packages={**names.packages, **packages}, notes=notes, **chosen)  # type: ignore[arg-type]
    try:
        check_names(names, bundle.config, settings.graphs, settings.merge)
    except BadAnswerError as error:
        raise InputError(f"resource_names: {error}") from None
    return names


def _check_texts(inputs: Inputs, language: Language, source: Source) -> None:
    encoder, texts = inputs.encoder, inputs.texts
    try:
        for pool in texts.scoring:
            encoder.pool(pool.context, pool.candidates)
        for prompt in texts.prompts:
            encoder.prompt(prompt)
    except UnscorableError as error:
        if error.reason.endswith("roundtrip_mismatch") and not source.is_starter:
            raise InputError(
                f"{source}: its tokenizer cannot encode the texts of {language.code!r} "
                f"({str(error).rpartition('; ')[0]}); check --lang and --source"
            ) from None
        if error.reason != "context_length":
            raise language.blame("fixture_texts", str(error)) from None
        raise InputError(
            f"a context length of {encoder.context_length} is too short for the fixture texts of {language.code!r} "
            f"({str(error).partition(', but')[0]}); raise --context-length"
        ) from None
    if not any(len(ids) > 1 for passage in texts.quality for ids in encoder.windows(passage)):
        raise language.blame("fixture_texts", "quality has no passage of two or more tokens; give about 2,000 tokens")
