"""What a release will be made of: all that is settled once the source is loaded."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from vpack.backends.protocol import Backend
from vpack.config.settings import Settings
from vpack.graphs import GRAPH_ROLES
from vpack.graphs.checks.base import CheckTexts, NamedIds
from vpack.inference.encoder import TextEncoder
from vpack.inference.reading import PromptedIds, Prompter
from vpack.lexicon.compile import CompiledLexicon
from vpack.model.weights import name_by_content
from vpack.release.manifest import GraphEntry
from vpack.types import KEYBOARD_BYTES, RESOURCES, Bundle, Case, FixtureTexts, Recipe, ResourceNames


@dataclass(frozen=True, kw_only=True)
class BuildPlan:
    language: str
    settings: Settings
    backend: Backend
    bundle: Bundle
    whole: Bundle
    """The source as it was read, before it was cut to the context length."""
    texts: FixtureTexts
    lexicon: CompiledLexicon | None
    read_cases: Callable[[], Iterable[Case]]
    case_count: int
    conversion_cases: tuple[Case, ...]
    """Those of `cases`, if they are readings to convert. They are then not ranked."""
    recipe: Recipe
    names: ResourceNames
    model_version: str

    @property
    def encoder(self) -> TextEncoder:
        return TextEncoder(self.bundle.tokenizer, self.bundle.rules, self.bundle.config.context_length)

    @cached_property
    def graphs(self) -> dict[str, GraphEntry]:
        """For each graph to ship, its package and the names of its functions there."""
        names, merge = self.names, self.settings.merge
        return {
            graph: GraphEntry(
                f"{RESOURCES}/{names.merged if merge else names.packages[graph]}{self.backend.package_suffix}",
                {role: graph if merge and role == "main" else role for role in GRAPH_ROLES[graph]},
                dict(names.renamed_inputs.get(graph, {})),
            )
            for graph in self.settings.graphs
        }

    @property
    def gated_graphs(self) -> dict[str, GraphEntry]:
        """`graphs` plus the stateless graph, which is saved outside Resources/ if it does not ship."""
        unshipped = GraphEntry(f"stateless (not shipped){self.backend.package_suffix}", {"main": "main"})
        return {"stateless": unshipped, **self.graphs}

    @property
    def memory_budget(self) -> int:
        return min(self.settings.max_memory or KEYBOARD_BYTES, KEYBOARD_BYTES)

    @property
    def most_functions(self) -> int:
        """The most functions in any one package to ship."""
        return max(Counter(entry.path for entry in self.graphs.values() for _ in entry.functions).values())

    @cached_property
    def by_content(self) -> dict[str, str]:
        return name_by_content(self.bundle.weights)

    @cached_property
    def conversions(self) -> list[PromptedIds]:
        """The tokens of each candidate of the pools that have a reading."""
        prompters = ((Prompter(self.encoder, p.context, p.reading), p) for p in self.texts.scoring if p.reading)
        return [each for prompter, pool in prompters for each in prompter.tokens(pool.candidates)[0].values()]

    @cached_property
    def check_texts(self) -> CheckTexts:
        encoder, reference = self.encoder, self.bundle.reference
        texts = CheckTexts.make(encoder.tokenizer, encoder.start, encoder.context_length, self.texts.quality, reference)
        if not self.conversions:
            return texts
        ids = max((prompt + output[:-1] for prompt, output in self.conversions), key=len)
        return replace(texts, named={**texts.named, "a reading's prompt": NamedIds(ids, len(ids))})
