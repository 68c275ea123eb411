"""One build: load, trace, convert, gate, compress, gate, and write the fixtures."""

import gc
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from vpack.compression import Compression, Job, compress
from vpack.compression.plan import allowed_formats
from vpack.config.settings import Settings
from vpack.contracts.progress import Progress
from vpack.contracts.resources import RESOURCES
from vpack.coreml.convert import name_by_content
from vpack.evaluation.identity import model_sha256
from vpack.evaluation.scoring import count_cases
from vpack.files.folders import Stage
from vpack.files.hashes import FileRecord
from vpack.gates.cases import Cases
from vpack.gates.lint import lint_gate
from vpack.gates.oracles import plain_reader, source_oracle
from vpack.gates.quality import quality_gate, unusual_loss
from vpack.gates.ranking import ranking_gate
from vpack.gates.saved import SavedPackages
from vpack.gates.size import size_gate
from vpack.gates.source import source_gate
from vpack.gates.strict import UnderTest, compressed_gate, fp32_gates
from vpack.graphs.calls import ordinary_tokens, plan_calls
from vpack.parallel import single_threaded
from vpack.pipeline.budget import failure_from_packages, failure_from_weights
from vpack.pipeline.cache import Cache
from vpack.pipeline.conversion import Functions, converting
from vpack.pipeline.documents import file_sizes, listed_files, write_documents
from vpack.pipeline.inputs import Inputs, gather_inputs, uncompressed
from vpack.pipeline.journal import Journal
from vpack.pipeline.layout import Layout
from vpack.pipeline.versions import BUILDING, versions
from vpack.pipeline.weights import Selection, compression_job, select_weights, tensor_records
from vpack.plugins.language import DEFAULT, Language
from vpack.release.folder import Release
from vpack.release.manifest import Manifest
from vpack.release.probes import write_probes
from vpack.runtime import WeightPool

NO_MAC = "needs Core ML: run `vpack compile` on macOS 15 or later with Xcode"


def run_stages(
    language: Language, settings: Settings, stage: Stage, cache: Cache | None, progress: Progress
) -> Mapping[Path, FileRecord]:
    """Fill the stage's folder with a release, and return the source's files. A failed gate raises."""
    with _collector_paused():
        build = _Build(language, settings, stage, Journal(progress))
        import torch  # noqa: F401  (not before bad input is refused, but in time for `single_threaded` to hold it)

        with single_threaded():
            build.write_release(build.compress(*build.convert_and_gate(cache)))
        return build.bundle.files


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Importing and converting make millions of objects that live on; scanning them takes a fifth of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _Build:
    def __init__(self, language: Language, settings: Settings, stage: Stage, journal: Journal) -> None:
        self.language, self.settings, self.stage, self.journal = language, settings, stage, journal
        self.runtime, self.pool = "portable", WeightPool()
        journal.stage("Loading the model")
        self.case_count = count_cases(language.load_cases(settings.cases), settings.cases) if settings.cases else 0
        self._plan(gather_inputs(language, settings))
        journal.require(source_gate(self.bundle))
        self.cases = Cases.make(self.inputs.encoder, self.inputs.texts.quality, self.bundle.reference)
        self.by_content = name_by_content(self.bundle.weights)
        if budget := settings.max_size:
            functions = self.layout.most_functions
            if oversize := failure_from_weights(self.inputs, budget, self.by_content.values(), functions):
                journal.require(oversize)

    def _plan(self, inputs: Inputs) -> None:
        self.inputs, self.bundle = inputs, inputs.bundle
        self.layout = Layout.of(inputs.names, self.settings.graphs, self.settings.merge)
        self.journal.begin(self.language.code, inputs, self.runtime, self._planned_gates())

    def convert_and_gate(self, cache: Cache | None) -> tuple[Functions, Selection, SavedPackages, Job]:
        """Nothing is compressed until the FP32 packages are proved right."""
        self.journal.stage("Tracing and converting")
        graphs = list(self.layout.gated)
        with converting(self.language, self.bundle, self.by_content, graphs, cache, self.stage.scratch) as wait:
            oracle = source_oracle(self.bundle, self.cases.long, needs_caches=graphs != ["stateless"])
            plan = plan_calls(self.bundle.config, graphs, self.cases.long, ordinary_tokens(self.bundle.tokenizer))
            functions = wait()
        selection = select_weights(self.language, self.inputs, functions)
        if not selection.selected and not self.inputs.recipe.is_lossless:
            self._plan(uncompressed(self.inputs, self.language, self.settings))

        self.journal.stage("Checking the FP32 packages")
        fp32 = self._save("fp32", functions, Compression({}, {}))
        job = self._compression_job(selection)
        if not (lint := lint_gate(fp32)).passed or self.inputs.recipe.is_lossless:
            self.journal.require(lint)
        traced_by_plugin = self.language.answered_by["trace_graph"] != DEFAULT
        self.under_test = UnderTest(self.bundle, selection.stored, self.cases, plan, traced_by_plugin)
        self.journal.require(*fp32_gates(fp32, self.under_test, oracle))
        return functions, selection, fp32, job

    def _compression_job(self, selection: Selection) -> Job:
        """Now that the programs' sizes are known, a budget that is too small stops the build before the gates."""
        inputs, budget = self.inputs, self.settings.max_size
        size = max(self.layout.sizes(self.stage.scratch / "fp32").values())
        job = compression_job(inputs, self.settings, selection, size, self.layout.most_functions, self.journal.progress)
        allowed_formats(job)  # it refuses a recipe that cannot be met
        if budget and (oversize := failure_from_packages(inputs, budget, selection.selected, size)):
            self.journal.require(oversize)
        return job

    def compress(self, functions: Functions, selection: Selection, fp32: SavedPackages, job: Job) -> Path:
        """Give the folder that holds the packages to ship."""
        journal, inputs, root, saved = self.journal, self.inputs, self.stage.scratch / "fp32", fp32
        journal.stage("Compressing")
        compression = compress(job)
        journal.notes += compression.notes
        journal.tensors = tensor_records(inputs, selection, compression)
        journal.compression = {"calibration": compression.calibration, "curve": compression.curve}
        if not inputs.recipe.is_lossless:
            journal.stage("Checking the compressed packages")
            root, saved = self.stage.scratch / "compressed", self._save("compressed", functions, compression)
            journal.require(lint_gate(saved))
        journal.sizes = self.layout.sizes(root)
        if self.settings.max_size:
            journal.require(size_gate(journal.sizes, saved.hashes, self.settings.max_size))
        if not inputs.recipe.is_lossless:
            plain = [name for name in compression.encoded if compression.treatments[name].plain]
            journal.require(compressed_gate(saved, self.under_test, compression.encoded, plain))
            journal.stage("Measuring quality")
            self._gate_quality(fp32, saved, compression)
        if self.settings.cases:
            cases, limit = partial(self.language.load_cases, self.settings.cases), self.settings.limits.top1_loss
            journal.stage("Ranking the cases")
            journal.require(ranking_gate(fp32, saved, inputs.encoder, cases, self.case_count, limit, journal.progress))
        return root

    def _gate_quality(self, fp32: SavedPackages, saved: SavedPackages, compression: Compression) -> None:
        encoded, limits = list(compression.encoded.values()), self.settings.limits
        fewest = min((each.bits for each in encoded), default=32)
        self.journal.require(gate := quality_gate(fp32, saved, self.inputs.encoder, self.inputs.texts, fewest, limits))
        if encoded and limits.mean_kl is None:
            average = sum(each.bits * each.codes.size for each in encoded) / sum(each.codes.size for each in encoded)
            self.journal.notes += filter(None, [unusual_loss(gate.figures["mean_kl"], average)])

    def write_release(self, packages: Path) -> None:
        self.journal.stage("Writing the fixtures")
        root, tokenizer = self.stage.folder, self.bundle.tokenizer
        (packages / RESOURCES).rename(root / RESOURCES)
        place = root / RESOURCES / self.inputs.names.tokenizer
        for name, content in tokenizer.files.items():
            path = place / name if len(tokenizer.files) > 1 else place
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(content)
        # Fixtures come from the portable runtime on every system, so that a Mac writes the same kind of numbers.
        release = Release(root, self._manifest(), "portable", self.pool)
        read = plain_reader(self.bundle, self.bundle.weights)
        write_probes(release, self.inputs.texts, self.under_test.plan, lambda ids: read(ids)[0])
        self.journal.sizes = file_sizes(write_documents(release, self.language, self.inputs.texts))
        self.journal.report().write(root)

    def _save(self, name: str, functions: Functions, compression: Compression) -> SavedPackages:
        root = self.stage.scratch / name
        self.layout.save(root, functions, self.bundle, compression.encoded)
        return SavedPackages.open(root, self.layout.gated, self.bundle.config, self.runtime, self.pool)

    def _planned_gates(self) -> dict[str, str | None]:
        lossless = "the recipe fp32 compresses nothing" if self.inputs.recipe.is_lossless else None
        return {
            "source": None,
            "fp32": None,
            "reference": None if self.bundle.reference else "no --reference was given",
            "lint": None,
            **({"size": None} if self.settings.max_size else {}),
            "compressed": lossless,
            "quality": lossless,
            **({"ranking": None} if self.settings.cases else {}),
            "native": NO_MAC,
        }

    def _manifest(self) -> Manifest:
        bundle, names, journal = self.bundle, self.inputs.names, self.journal
        quality = next((gate for gate in journal.gates if gate.name == "quality"), None)
        return Manifest(
            language=self.language.code,
            model_version=self.inputs.model_version,
            recipe=self.inputs.recipe.name,
            provenance=bundle.provenance,
            source_sha256=bundle.sha256,
            model_sha256=model_sha256(self.inputs.whole, self.by_content),
            config=bundle.config,
            text_rules=bundle.rules,
            compared=bundle.compared,
            tokenizer=f"{RESOURCES}/{names.tokenizer}",
            client_manifest=names.manifest,
            client_fixtures=names.fixtures,
            graphs=self.layout.shipped,
            tensors=journal.tensors,
            gates=tuple(gate.record for gate in journal.gates),
            strict_fp32_alignment_passed=quality is None or quality.figures["strict_fp32"]["passed"],
            notes=tuple(journal.notes),
            hooks={},
            versions=versions(BUILDING),
            files=listed_files(self.stage.folder),
        )
