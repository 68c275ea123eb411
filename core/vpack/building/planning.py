"""Plan a build: load and check what it needs from the plugin and the source, before the slow steps."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import islice

from vpack.backends import MODEL_SUFFIXES
from vpack.building.derived_texts import completed_texts
from vpack.building.fitting import MAX_CASES, spread
from vpack.building.job import BuildJob
from vpack.building.lexicon import build_lexicon, read_given_lists
from vpack.building.packages import Selection, uncompressed_warning
from vpack.building.passages import read_sample, replacement_passages
from vpack.building.start_token import with_start_token
from vpack.building.usable_texts import encodable_texts, with_usable_readings
from vpack.cases.outcomes import count_cases
from vpack.compression.calibration_text import read_excerpts
from vpack.compression.job import check_overrides
from vpack.config.settings import DEFAULT_MAX_CONTEXT, MIN_CONTEXT, Settings
from vpack.errors import InputError, UnscorableError
from vpack.gates.expected import ForwardPass, source_forward
from vpack.gates.results import UnderTest
from vpack.graphs import GRAPH_ROLES, GRAPHS
from vpack.graphs.checks.calls import CallPlan, ordinary_tokens, plan_calls
from vpack.inference.encoder import TextEncoder
from vpack.plugins.language import DEFAULT, Language
from vpack.plugins.validation import BadAnswerError, check_names
from vpack.release.plan import BuildPlan
from vpack.sources.bundle import matches_pin
from vpack.sources.weights import require_memory
from vpack.types import FP32, POSITIONS, Bundle, Case, FixtureTexts, Recipe, ResourceNames

_NOTHING_NOTE = "No weight was selected for compression, so this is an fp32 build and is named as one."
_SHARED_READINGS_NOTE = (
    "The language gives no calibration_readings, so calibration uses the quality gate's. Its figure after readings "
    "may then be too good."
)


def plan_build(job: BuildJob) -> BuildPlan:
    language, settings = job.language, job.settings
    source, recipe = settings.parsed_source, settings.parsed_recipe
    read_cases = partial(language.load_cases, settings.cases) if settings.cases else tuple
    case_count, conversion_cases = _counted_cases(settings, read_cases)
    if settings.calibration:
        read_excerpts(settings.calibration)
    sample = read_sample(job)
    given = read_given_lists(settings)
    whole = language.load_bundle(source)
    if settings.source_sha256 and not matches_pin(whole, settings.source_sha256):
        raise InputError(
            f"{source}: its SHA-256 is {whole.sha256}, but source_sha256 pins {settings.source_sha256}; "
            "restore the pinned source, or pin this one"
        )
    bundle = _with_context_length(whole, settings)
    require_memory(bundle.config, str(source), bundle.config.context_length)
    check_overrides(recipe, [name for name, weight in bundle.weights.items() if weight.ndim == 2])
    usual = bundle.default_graphs or ("stateless" if bundle.forward else "rank",)
    graphs = settings.graphs or tuple(graph for graph in GRAPHS if graph in usual)
    settings = settings.model_copy(update={"graphs": graphs})
    if job.texts:
        bundle, texts = with_start_token(bundle, job.texts, settings.start_token), job.texts
    else:
        bundle, texts = _with_texts(job, bundle, sample)
    texts, notes = with_usable_readings(texts, bundle)
    if bundle.rules.reading_prompt and not job.texts and not any(pool.reading for pool in texts.scoring):
        raise InputError(
            f"{source}: no gate can run its reading prompt, as no pool of {language.code!r} has a reading that fits "
            "it; give a short pool a `reading` in a plugin's fixture_texts, or raise --context-length"
        )
    if recipe.calibrated and any(pool.reading for pool in texts.scoring) and not texts.calibration_readings:
        notes.append(_SHARED_READINGS_NOTE)
    lexicon, lexicon_notes = build_lexicon(given, language, bundle, texts.quality)
    if conversion_cases and not (lexicon and lexicon.record.readings):
        raise InputError(
            f"{settings.cases}: has readings to convert, but no word has one; give a dictionary as --lexicon"
        )
    bundle = replace(bundle, notes=(*bundle.notes, *notes, *lexicon_notes))
    names, version = _names_and_version(language, settings, bundle, recipe)
    plan = BuildPlan(
        language=language.code,
        settings=settings,
        backend=job.backend,
        bundle=bundle,
        whole=whole,
        texts=texts,
        lexicon=lexicon,
        read_cases=read_cases,
        case_count=case_count,
        conversion_cases=conversion_cases,
        recipe=recipe,
        names=names,
        model_version=version,
    )
    _check_texts(plan, language)
    return plan


def _counted_cases(settings: Settings, read: Callable[[], Iterable[Case]]) -> tuple[int, tuple[Case, ...]]:
    """Give the number of cases to rank, or else the cases on which conversion is fitted."""
    if not (path := settings.cases):
        return 0, ()
    if not any(case.converts for case in islice(read(), 1)):
        return count_cases(read(), path), ()
    if settings.limits.top1_loss is not None:
        raise InputError(
            f"{path}: has readings to convert, but limits.top1_loss needs cases with candidates; remove it"
        )
    return 0, spread(read(), count_cases(read(), path, "reading"), MAX_CASES)


def _with_texts(job: BuildJob, bundle: Bundle, sample: Sequence[str]) -> tuple[Bundle, FixtureTexts]:
    """Settle the texts and the start token, which the passages choose, and with which the pools must fit."""
    language, tokenizer, wanted = job.language, bundle.tokenizer, job.settings.start_token
    texts = language.fixture_texts(bundle)
    passages, notes = replacement_passages(job, bundle, sample, texts.quality)
    # A plugin that gives all the texts answers for them. Otherwise its pools and prompts are used where they fit.
    plugin_gives_all = not passages and all(map(any, (texts.tokenization, texts.scoring, texts.prompts)))
    texts, left_out = replace(texts, quality=passages or texts.quality), list[str]()
    if plugin_gives_all:
        texts, left_out = encodable_texts(texts, tokenizer, str(job.settings.parsed_source), language.code)
    if not any(len(tokenizer.encode(passage)) > 1 for passage in texts.quality):
        raise language.blame("fixture_texts", "quality has no passage of two or more tokens; give about 2,000 tokens")
    bundle = replace(bundle, notes=(*bundle.notes, *notes, *left_out))
    if plugin_gives_all:
        return with_start_token(bundle, texts, wanted), texts
    bundle = with_start_token(bundle, replace(texts, scoring=(), prompts=()), wanted)
    texts, notes = completed_texts(texts, TextEncoder(tokenizer, bundle.rules, bundle.config.context_length))
    return replace(bundle, notes=(*bundle.notes, *notes)), texts


def with_selection(plan: BuildPlan, language: Language, selection: Selection) -> BuildPlan:
    """Add a warning on weights that cannot be compressed. With none selected, make it an fp32 build by name too."""
    if not plan.recipe.is_lossless and (warning := uncompressed_warning(plan.bundle.weights, selection)):
        plan = replace(plan, bundle=replace(plan.bundle, notes=(*plan.bundle.notes, warning)))
    if selection.selected or plan.recipe.is_lossless:
        return plan
    names, version = _names_and_version(language, plan.settings, plan.bundle, Recipe(FP32))
    names = replace(names, notes=(_NOTHING_NOTE, *names.notes))
    return replace(plan, recipe=Recipe(FP32), names=names, model_version=version)


def plan_checks(plan: BuildPlan) -> tuple[ForwardPass, CallPlan]:
    """Return the forward pass that the FP32 packages must match, and the calls that cover every function."""
    bundle, long, graphs = plan.bundle, plan.check_texts.long, list(plan.gated_graphs)
    calls = plan_calls(bundle.config, graphs, long, ordinary_tokens(bundle.tokenizer))
    return source_forward(bundle, long), calls


def under_test(plan: BuildPlan, language: Language, stored: Collection[str], calls: CallPlan) -> UnderTest:
    is_foreign = plan.bundle.module is not None or language.answered_by["trace_graph"] != DEFAULT
    return UnderTest(plan.bundle, stored, plan.check_texts, calls, is_foreign)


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
    """Apply the config's `resource_names`. A package's name may be given with or without its extension."""
    chosen: dict[str, str] = {
        key: reduce(str.removesuffix, MODEL_SUFFIXES, name) for key, name in settings.resource_names.items()
    }
    packages = {graph: chosen.pop(graph) for graph in GRAPH_ROLES if graph in chosen}
    # Drop the plugin's notes and errors about any name that the config replaces.
    replaced = {
        old
        for key, name in (packages | chosen).items()
        if (old := names.packages.get(key) if key in packages else getattr(names, key)) not in (None, name)
    }
    if not settings.parsed_backend.has_clients:  # its documents are the generic ones, so drop those notes too
        replaced |= {names.manifest, names.fixtures}
    notes, errors = (
        tuple(text for text in texts if not any(re.search(rf"\b{re.escape(str(old))}\b", text) for old in replaced))
        for texts in (names.notes, names.errors)
    )
    if errors:
        raise InputError(f"{settings.parsed_source}: {errors[0]}")
    names = replace(names, packages={**names.packages, **packages}, notes=notes, **chosen)  # type: ignore[arg-type]
    try:
        check_names(names, bundle, settings.graphs, settings.merge)
    except BadAnswerError as error:
        raise InputError(f"resource_names: {error}") from None
    return names


def _check_texts(plan: BuildPlan, language: Language) -> None:
    encoder, texts = plan.encoder, plan.texts
    try:
        for pool in texts.scoring:
            encoder.pool(pool.context, pool.candidates)
        for prompt in texts.prompts:
            encoder.prompt(prompt)
    except UnscorableError as error:
        if error.reason != "context_length":
            raise language.blame("fixture_texts", str(error)) from None
        raise InputError(
            f"a context length of {encoder.context_length} is too short for the fixture texts of {language.code!r} "
            f"({str(error).partition(', but')[0]}); raise --context-length"
        ) from None
