"""English for vpack: a starter model, its words, the texts for its gates and fixtures, and the names of its files."""

from dataclasses import replace
from pathlib import Path

import vpack
from vpack_en import texts, words

STARTER = Path(__file__).with_name("starter")


@vpack.hookimpl
def load_bundle(source: vpack.Source) -> vpack.Bundle | None:
    """Supply the starter. For any other source, None leaves the reading to vpack."""
    return vpack.load_source(replace(source, path=STARTER)) if source.is_starter else None


@vpack.hookimpl
def fixture_texts() -> vpack.FixtureTexts:
    return vpack.FixtureTexts(
        tokenization=texts.TOKENIZATION, scoring=texts.SCORING, prompts=texts.PROMPTS, quality=texts.passages()
    )


@vpack.hookimpl
def lexicon() -> vpack.Lexicon:
    return words.lexicon()


@vpack.hookimpl
def resource_names(bundle: vpack.Bundle, recipe: vpack.Recipe) -> vpack.ResourceNames:
    return vpack.standard_names("English", bundle, recipe)
