"""The conformance suite for plugins: what `vpack plugins check` runs, for a plugin's own tests."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import TypeAlias, TypeVar

from vpack.building.packages import NOT_SELECTED
from vpack.commands.build import build
from vpack.commands.verify import verify
from vpack.errors import CheckError, InputError, NoStarterError, PluginError, VpackError
from vpack.graphs import GRAPH_ROLES
from vpack.messages import Progress, Step, counted, silent
from vpack.model.weights import random_weights
from vpack.plugins.language import Language, load_language
from vpack.release.folder import Release
from vpack.release.probes import read_probes
from vpack.sources.bundle import UNCHECKED, write_bundle
from vpack.tokenizer.sentence_piece import FIXED_PIECES, SentencePiece, train_pieces
from vpack.types import DEFAULT_RECIPE, Bundle, ModelConfig, Provenance, Recipe, Source

__all__ = ["Conformance", "HookCheck", "check_plugin"]

Answer = TypeVar("Answer")
_Place: TypeAlias = Path | str | None

_RECIPES = (DEFAULT_RECIPE, "fp32", "int4-b32")
_MIN_CONTEXT = 64
_MERGES = 128
_NUMBERS = tuple(" ".join(str(base**power) for power in range(8)) for base in range(2, 10))
"""Text for a generated model, which knows no language, where the plugin has none."""


@dataclass(frozen=True)
class HookCheck:
    """A step that ran. `detail` says what it saw, or what is wrong."""

    name: str
    passed: bool
    detail: str


@dataclass(frozen=True)
class Conformance:
    code: str
    checks: tuple[HookCheck, ...]
    not_run: dict[str, str]

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    def __str__(self) -> str:
        lines = [f"{check.name}: {'passed' if check.passed else 'FAILED'}: {check.detail}" for check in self.checks]
        return "\n".join(lines + [f"{name}: not run: {reason}" for name, reason in self.not_run.items()])


def check_plugin(
    lang: str | Language,
    *,
    source: Path | str | None = None,
    cases: Path | str | None = None,
    texts: Path | str | None = None,
    progress: Progress = silent,
) -> Conformance:
    """Run the suite. A plugin's mistake gives `passed` False; a code that is not installed raises `InputError`.

    The model is `source`, else the plugin's starter, else a tiny generated one. `cases` is for `load_cases`,
    and `texts` is as in a build.
    """
    for path in (Source.parse(source).path, cases, texts):
        if path is not None and not Path(path).exists():
            raise InputError(f"{path}: no such file or folder; check the path")
    try:
        language = load_language(lang) if isinstance(lang, str) else lang
    except PluginError as error:
        failure = HookCheck("import", False, str(error))
        return Conformance(str(lang), (failure,), dict.fromkeys(_STEPS, "an earlier check failed"))
    checks, not_run = [HookCheck("import", True, f"{language.provider}: {', '.join(language.hooks)}")], {}
    with tempfile.TemporaryDirectory(prefix="vpack-check-") as scratch:
        suite = _Suite(language, source, cases, texts, Path(scratch))
        for name, step in _STEPS.items():
            if not checks[-1].passed:
                not_run[name] = "an earlier check failed"
            elif name == "load_cases" and cases is None:
                not_run[name] = "no --cases was given" if name in language.hooks else "the plugin has no such hook"
            else:
                progress(Step(f"Checking {name}"))
                try:
                    checks.append(HookCheck(name, True, step(suite)))
                except VpackError as error:
                    checks.append(HookCheck(name, False, str(error)))
    return Conformance(language.code, tuple(checks), not_run)


class _Suite:
    """The steps, which each raise or return a summary. `Language` validates single answers; these compare several."""

    bundle: Bundle
    graphs: tuple[str, ...]

    def __init__(self, language: Language, source: _Place, cases: _Place, texts: _Place, scratch: Path) -> None:
        self.language, self.source, self.cases, self.scratch = language, source, cases, scratch
        self.texts, self.release = texts, scratch / "release"

    def load_bundle(self) -> str:
        model = str(Source.parse(self.source))
        try:
            self.bundle = self.language.load_bundle(Source.parse(self.source))
        except NoStarterError:
            self.source = _write_tiny_model(self.language, self.scratch / "generated", bool(self.texts))
            self.bundle, model = self.language.load_bundle(Source(self.source)), "a tiny generated model"
        return f"{model}, {sum(weight.size for weight in self.bundle.weights.values()):,} weights"

    def fixture_texts(self) -> str:
        texts = self._ask_twice("fixture_texts", lambda: self.language.fixture_texts(self.bundle))
        if not any(texts.quality):
            return "no quality text of its own, so a build needs --texts or a bundle with held-out text"
        tokens = sum(len(self.bundle.tokenizer.encode(passage)) for passage in texts.quality)
        return (
            f"{counted(len(texts.scoring), 'pool')}, {counted(len(texts.prompts), 'prompt')}, {tokens:,} quality tokens"
        )

    def trace_graph(self) -> str:
        self.graphs = tuple(GRAPH_ROLES)
        if self.bundle.forward is not None:
            self.graphs = tuple(graph for graph in GRAPH_ROLES if self.language.traces(self.bundle, graph))
        if "stateless" not in self.graphs:
            raise self.language.blame("trace_graph", "a bundle with its own forward needs the stateless graph traced")
        return ", ".join(self.graphs)

    def resource_names(self) -> str:
        builds = list(product([self.graphs, *((graph,) for graph in self.graphs)], _RECIPES, (False, True)))
        named = 0
        for graphs, recipe, merge in builds:
            arguments = (self.bundle, graphs, Recipe.parse(recipe), merge)
            try:
                self._ask_twice("resource_names", partial(self.language.resource_names, *arguments))
                named += 1
            except InputError:  # a plugin may refuse a build that its app cannot load
                continue
        return f"names for {named} of {len(builds)} kinds of build"

    def build(self) -> str:
        try:
            built = build(self.language, source=self.source, texts=self.texts, graphs=self.graphs, output=self.release)
        except CheckError as error:  # its report is deleted with the scratch folder
            raise CheckError(error.cause) from None
        return f"the gates {', '.join(gate.name for gate in built.report.gates)}, on the {built.report.runtime} runtime"

    def select_quantizable(self) -> str:
        """Run after the build, as only converting shows which weights are eligible."""
        tensors = Release.open(self.release).manifest.tensors
        compressed = tuple(tensor.name for tensor in tensors if tensor.format != "fp32")
        eligible = tuple(each.name for each in tensors if each.name in compressed or each.reason == NOT_SELECTED)
        if self.language.select_quantizable(self.bundle, eligible) != compressed:
            raise self._nondeterministic("select_quantizable")
        return f"{len(compressed)} of {len(eligible)} eligible tensors, the same when asked again"

    def client_documents(self) -> str:
        release = Release.open(self.release, "portable")
        documents = self.language.client_documents(release, read_probes(self.release).texts)
        written = {path: (self.release / path).read_bytes() for path in release.manifest.documents}
        if {document.path: document.content for document in documents} != written:
            raise self._nondeterministic("client_documents")
        return f"{len(documents)} files, the same again from the release alone"

    def verify(self) -> str:
        gates = verify(self.release).gates
        if failures := gates[-1].failures:
            raise CheckError(str(failures[0]))
        return ", ".join(gate.name for gate in gates)

    def load_cases(self) -> str:
        if not (count := sum(1 for _ in self.language.load_cases(Path(str(self.cases))))):
            raise self.language.blame("load_cases", f"it found no case in {self.cases}")
        return counted(count, "case")

    def _ask_twice(self, hook: str, ask: Callable[[], Answer]) -> Answer:
        if (answer := ask()) != ask():
            raise self._nondeterministic(hook)
        return answer

    def _nondeterministic(self, hook: str) -> PluginError:
        return self.language.blame(hook, "it answered differently when asked again; use no clock and no chance")


_STEPS: dict[str, Callable[[_Suite], str]] = {
    step.__name__: step
    for step in (
        _Suite.load_bundle,
        _Suite.fixture_texts,
        _Suite.trace_graph,
        _Suite.resource_names,
        _Suite.build,
        _Suite.select_quantizable,
        _Suite.client_documents,
        _Suite.verify,
        _Suite.load_cases,
    )
}


def _write_tiny_model(language: Language, folder: Path, has_texts: bool) -> Path:
    """Write a bundle with seeded weights and a tokenizer trained on the plugin's texts, and return its folder."""
    # The hook needs a bundle, so pass it a dummy whose context fits any text.
    texts = language.fixture_texts(_bundle(_train(["a"]), context_length=4096))
    whole = [pool.context + text for pool in texts.scoring for text in ("", *pool.candidates)] + list(texts.prompts)
    held_out = () if has_texts or any(texts.quality) else _NUMBERS
    tokenizer = _train([*whole, *texts.tokenization, *texts.quality, *held_out])
    bundle = _bundle(tokenizer, max([_MIN_CONTEXT, *(len(tokenizer.encode(text)) + 2 for text in whole)]))
    return write_bundle(
        folder,
        bundle.weights,
        bundle.config,
        tokenizer,
        original=UNCHECKED,
        texts=held_out,
        provenance=bundle.provenance,
    )


def _bundle(tokenizer: SentencePiece, context_length: int) -> Bundle:
    sizes = {"vocab_size": tokenizer.vocab_size, "context_length": context_length}
    config = ModelConfig(**sizes, d_model=64, n_layers=1, n_heads=2, n_kv_heads=2, head_dim=32, d_ff=96)  # type: ignore[arg-type]
    return Bundle(
        config=config,
        weights=random_weights(config),
        tokenizer=tokenizer,
        provenance=Provenance(architecture="vpack_decoder", version="generated", sha256=""),
        sha256="",
        files={},
    )


def _train(texts: Sequence[str]) -> SentencePiece:
    sentences = ["a", *(text[:1000] for text in texts if text)]  # the trainer skips longer ones
    size = FIXED_PIECES + len(set("a".join(texts))) + _MERGES
    return SentencePiece(train_pieces(sentences, model_type="bpe", vocab_size=size, hard_vocab_limit=False))
