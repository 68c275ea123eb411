"""The types that hooks and parts exchange. None of them loads NumPy or torch."""

from vpack.types.bundle import (
    HUB_PREFIX,
    Bundle,
    Compared,
    FrozenOutputs,
    Original,
    Provenance,
    Reference,
    ReferenceCase,
    Source,
    SourceTokenizer,
    stored_form,
)
from vpack.types.language import (
    KEYBOARD_BYTES,
    PACKAGES,
    RESOURCES,
    Case,
    Document,
    FixtureTexts,
    Pool,
    ReadingPrompt,
    ResourceNames,
    SpecialIds,
    TextRules,
    Tokenizer,
    TrainingSetup,
    WordRules,
)
from vpack.types.lexicon import Entry, Lexicon, ReadingList, ReadingRules, Script, Syllable, WordList
from vpack.types.model import POSITIONS, ModelConfig, Rotary
from vpack.types.recipe import DEFAULT_RECIPE, FP32, LINEAR, LOOKUP, MIN_ELEMENTS, Encoded, Format, Recipe
from vpack.types.tensors import (
    MAX_ALLOWANCE,
    STRICT,
    Allowance,
    Array,
    Axis,
    Forward,
    Signature,
    TensorSpec,
    TracedGraph,
    Weights,
)
