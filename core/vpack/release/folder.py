"""A release folder, open for scoring, completion, conversion and generation. It needs no plugin."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path, PurePosixPath

from vpack.backends.protocol import Program, WeightPool
from vpack.errors import InputError
from vpack.graphs import by_cost
from vpack.graphs.engine import NO_LOGITS, Engine, GraphRunner, engine_for
from vpack.inference.completer import Completer
from vpack.inference.converter import ConversionWeights, Converter
from vpack.inference.encoder import TextEncoder
from vpack.inference.generator import Generator
from vpack.inference.scorer import Scorer
from vpack.io.folders import LEXICON_TABLE
from vpack.io.hashes import check_file, folder_problems, sha256_json
from vpack.lexicon.table import LexiconTable
from vpack.lexicon.user_words import UserWords
from vpack.messages import RUNTIMES
from vpack.release.manifest import Manifest, backend_of, ran_as_package
from vpack.tokenizer import load_tokenizer
from vpack.tokenizer.sentence_piece import SentencePiece
from vpack.types import Tokenizer


class Release:
    """An open release. Each file is checked against the manifest when it is first used."""

    def __init__(
        self, root: Path, manifest: Manifest, runtime: str | None = None, pool: WeightPool | None = None
    ) -> None:
        self.root, self.manifest = root, manifest
        self._backend = backend_of(manifest)
        available = self._backend.runtimes()
        self.runtime = (runtime or available[-1]).lower()
        if self.runtime not in available:
            cause = f"does not run {self._backend.title} packages" if self.runtime in RUNTIMES else "is unknown"
            if self.runtime == "native" and self._backend.compiler:
                cause = "needs Core ML, on macOS 15 or later"
            raise InputError(f"the runtime {runtime!r} {cause}; choose {' or '.join(available)}")
        self._pool = pool
        self._programs: dict[str, Program] = {}

    @classmethod
    def open(cls, folder: Path | str, runtime: str | None = None) -> Release:
        """Open a release. `runtime` is "portable" or "native" for Core ML, and "coreai" for Core AI.

        The default for a Core ML release is Core ML on a Mac, else portable.
        """
        return cls(Path(folder), Manifest.read(Path(folder)), runtime)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        tokenizer = load_tokenizer(self.checked(self.manifest.tokenizer))
        # Format 1 shipped this setting without following it, and its probes and fixtures have those ids.
        is_first = self.manifest.format_version == 1
        if is_first and isinstance(tokenizer, SentencePiece) and tokenizer.settings.get("do_lower_case"):
            return SentencePiece(tokenizer.files["tokenizer.model"], {**tokenizer.settings, "do_lower_case": False})
        return tokenizer

    @cached_property
    def encoder(self) -> TextEncoder:
        manifest = self.manifest
        return TextEncoder(self.tokenizer, manifest.text_rules, manifest.config.context_length, manifest.language)

    @cached_property
    def lexicon(self) -> LexiconTable:
        return LexiconTable.map(self.checked(LEXICON_TABLE)) if self.manifest.lexicon else LexiconTable()

    @property
    def can_generate(self) -> bool:
        return any(self.runner(graph).gives_logits for graph in by_cost(self.manifest.graphs))

    def scorer(self, graph: str | None = None) -> Scorer:
        """Make a new scorer on the graph, or on the cheapest one here."""
        engine = self.engine(graph or by_cost(self.manifest.graphs)[0])
        return Scorer(engine, self.encoder, None if engine.runner.gives_logits else lambda: self._predicting(None))

    def completer(
        self, graph: str | None = None, *, user_words: UserWords | None = None, allow_offensive: bool = False
    ) -> Completer:
        """Make a new completer on the graph, or on the cheapest one here that gives logits.

        `allow_offensive` lifts the release's block, but not the user's own.
        """
        return Completer(self._predicting(graph), self.encoder, self.lexicon, user_words, allow_offensive)

    def converter(
        self,
        graph: str | None = None,
        *,
        user_words: UserWords | None = None,
        allow_offensive: bool = False,
        weights: ConversionWeights | None = None,
    ) -> Converter:
        """Make a new converter on the graph, or on the cheapest one here. `weights` replace the fitted ones."""
        if not (weights := weights or self.manifest.conversion) or not (readings := self.lexicon.readings):
            raise InputError(
                f"{self.root}: has no words with readings, so it converts nothing; build it again, with the "
                "language's default words or a dictionary of readings as --lexicon"
            )
        engine = self.engine(graph or by_cost(self.manifest.graphs)[0])
        return Converter(engine, self.encoder, self.lexicon, readings, weights, user_words, allow_offensive)

    def generator(self, graph: str | None = None, *, allow_offensive: bool = False) -> Generator:
        """Make a generator on the graph, or on the cheapest one here that gives logits."""
        return Generator(self._predicting(graph), self.encoder, None if allow_offensive else self.lexicon)

    def engine(self, graph: str) -> Engine:
        """Make an engine, which runs the graph on token ids."""
        return engine_for(self.runner(graph))

    def runner(self, graph: str) -> GraphRunner:
        """Make a runner, which calls the graph's functions on raw tensors."""
        if (entry := self.manifest.graphs.get(graph := graph.lower())) is None:
            raise InputError(f"{self.root}: has no graph {graph!r}; choose from {', '.join(self.manifest.graphs)}")
        if entry.path not in self._programs:
            package, model = self.checked(entry.path), self.model_path(graph)
            compiled = self.checked(model) if model != entry.path else None
            self._programs[entry.path] = self._backend.open(package, self.runtime, self._pool, compiled)
        return GraphRunner(
            graph, self.manifest.config, self._programs[entry.path], entry.functions, entry.renamed_inputs
        )

    def model_path(self, graph: str) -> str:
        """Return the model to run: on Core ML the compiled one, unless the Mac that made it could not load it."""
        entry = self.manifest.graphs[graph]
        if self.runtime != "native" or ran_as_package(self.manifest, graph):
            return entry.path
        return entry.compiled or entry.path

    def resource_name(self, graph: str) -> str:
        """Name the file that the app bundles for the graph: its compiled model, or until then its package."""
        entry = self.manifest.graphs[graph]
        return PurePosixPath(entry.compiled or entry.path).name

    def package_sha256(self, graph: str) -> str:
        """Return the hash of the inventory of the graph's package."""
        return sha256_json(self.manifest.files_under(self.manifest.graphs[graph].path))

    def compiled_files_sha256(self, graph: str) -> dict[str, str] | None:
        """Return the hash of each file in the graph's compiled model, or None while it is not compiled."""
        if (compiled := self.manifest.graphs[graph].compiled) is None:
            return None
        return {name: record.sha256 for name, record in self.manifest.files_under(compiled).items()}

    @property
    def tokenizer_sha256(self) -> str:
        """Return the hash of the file that defines the tokens."""
        path = self.manifest.tokenizer
        records = self.manifest.files
        return (records.get(path) or records[f"{path}/{next(iter(self.tokenizer.files))}"]).sha256

    def _predicting(self, graph: str | None) -> Engine:
        runners = map(self.runner, [graph] if graph else by_cost(self.manifest.graphs))
        if runner := next((runner for runner in runners if runner.gives_logits), None):
            return engine_for(runner)
        raise InputError(f"{self.root}: {NO_LOGITS}")

    def checked(self, relative: str) -> Path:
        """Return the path of one of the release's files or folders, after checking its hashes."""
        path = self.root / relative
        if record := self.manifest.files.get(relative):
            check_file(path, record.sha256, "the manifest", record.bytes)
        elif not path.is_dir():
            raise InputError(f"{path}: missing, though the manifest names it; copy the whole folder again")
        elif problems := folder_problems(path, self.manifest.files_under(relative), unlisted=()):
            raise InputError(problems[0])
        return path


def open_as_gated(folder: Path | str) -> Release:
    """Open a release on the runtime that its gates used, which is the same on every machine."""
    manifest = Manifest.read(Path(folder))
    return Release(Path(folder), manifest, backend_of(manifest).runtimes()[0])


def open_alongside(folder: Path | str, runtime: str | None) -> Release:
    """Open a release to compare with another: on that one's runtime, or on its own if it is of another back end."""
    manifest = Manifest.read(Path(folder))
    return Release(
        Path(folder), manifest, runtime if (runtime or "").lower() in backend_of(manifest).runtimes() else None
    )
