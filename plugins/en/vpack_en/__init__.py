"""English for vpack: a default model, the texts for its gates and fixtures, and the names of its files."""

from dataclasses import replace

import vpack
from vpack_en import texts

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac"


@vpack.hookimpl
def load_bundle(source: vpack.Source) -> vpack.Bundle | None:
    """Supply the default model. For any other source, None leaves the reading to vpack."""
    return vpack.load_source(replace(source, hub=DEFAULT_MODEL)) if source.is_starter else None


@vpack.hookimpl
def fixture_texts() -> vpack.FixtureTexts:
    return vpack.FixtureTexts(
        tokenization=texts.TOKENIZATION, scoring=texts.SCORING, prompts=texts.PROMPTS, quality=texts.passages()
    )


@vpack.hookimpl
def resource_names(bundle: vpack.Bundle, recipe: vpack.Recipe) -> vpack.ResourceNames:
    return vpack.standard_names("English", bundle, recipe)
