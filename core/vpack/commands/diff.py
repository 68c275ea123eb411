"""`diff`: two releases side by side, with their files, interfaces, sizes and quality."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vpack.errors import InputError
from vpack.evaluation.result import Sample, take_samples
from vpack.gates.release import files_gate
from vpack.graphs.checks.tolerance import Agreement
from vpack.io.text import to_plain
from vpack.parallel import single_threaded
from vpack.release.folder import Release, open_alongside
from vpack.release.manifest import Manifest, backend_of, file_sizes
from vpack.release.probes import replay_on_both
from vpack.release.report import Report
from vpack.types import stored_form

_QUALITY = ("mean_kl", "p99_kl", "top1_agreement", "perplexity_ratio", "changed_rankings")


@dataclass(frozen=True)
class Difference:
    """One item's value in the old and the new release. None means that it is absent."""

    name: str
    old: Any
    new: Any


@dataclass(frozen=True)
class SharedProbes:
    """The same probes, run on a Core ML and a Core AI release. `passed` says that they agree under the strict rule."""

    probes: int
    values: int
    max_abs: float
    tolerance_used: float
    passed: bool


@dataclass(frozen=True, kw_only=True)
class Diff:
    identical: bool
    """Whether every file but the reports has the same bytes."""
    same_model: bool
    settings: tuple[Difference, ...]
    files: tuple[Difference, ...]
    """The hashes of the files that were added, removed or changed."""
    interfaces: tuple[Difference, ...]
    tensors: tuple[Difference, ...]
    """The tensors whose format changed."""
    sizes: tuple[Difference, ...]
    quality: tuple[Difference, ...]
    """As each build recorded it against its own FP32 model. Like `sizes`, it lists equal values too."""
    runtime: str
    """The runtime that produced the old samples, and unless `new_runtime` differs, the new ones."""
    old_samples: tuple[Sample, ...]
    new_samples: tuple[Sample, ...]
    new_runtime: str
    shared_probes: SharedProbes | None = None
    """Only for two back ends. If it is None then, `not_replayed` says why."""
    not_replayed: str | None = None


def diff(old: Path | str, new: Path | str, *, runtime: str | None = None) -> Diff:
    """Compare two releases, of one model or of two. Files that do not match a manifest raise `InputError`."""
    first, second = open_alongside(old, runtime), open_alongside(new, runtime)
    if runtime and runtime.lower() not in (first.runtime, second.runtime):
        Release.open(old, runtime)  # raises, and says why
    for release in (first, second):
        if failures := files_gate(release).failures:
            raise InputError(str(failures[0].error))
    a, b = first.manifest, second.manifest
    with single_threaded():
        old_samples, new_samples = take_samples(first), take_samples(second)
    two_formats = backend_of(a) is not backend_of(b)
    not_replayed = _why_not_alike(a, b) if two_formats else None
    return Diff(
        identical=a == b,
        same_model=a.model_sha256 == b.model_sha256,
        settings=_changed(_settings(first), _settings(second)),
        files=_changed(*({name: record.sha256 for name, record in side.files.items()} for side in (a, b))),
        interfaces=_changed(_interfaces(first), _interfaces(second)),
        tensors=_changed(*({tensor.name: tensor.format for tensor in side.tensors} for side in (a, b))),
        sizes=_paired(_sizes(first), _sizes(second)),
        quality=_paired(_quality(first), _quality(second)),
        runtime=first.runtime,
        old_samples=old_samples,
        new_samples=new_samples,
        new_runtime=second.runtime,
        shared_probes=_shared_probes(first, second) if two_formats and not not_replayed else None,
        not_replayed=not_replayed,
    )


def _why_not_alike(a: Manifest, b: Manifest) -> str | None:
    """Say why two releases need not compute the same values, if so."""
    differences = {
        "they are of different models": a.model_sha256 != b.model_sha256,
        "they have different recipes": a.recipe != b.recipe,
        "they have different context lengths": a.config.context_length != b.config.context_length,
        "they read text by different rules": a.text_rules != b.text_rules,
        "they share no graph": a.graphs.keys().isdisjoint(b.graphs),
    }
    return next((cause for cause, differs in differences.items() if differs), None)


def _shared_probes(first: Release, second: Release) -> SharedProbes:
    each = replay_on_both(first, second)
    whole = sum(each, Agreement())
    return SharedProbes(len(each), whole.values, whole.max_abs, whole.tolerance_used, whole.passed)


def _paired(old: Mapping[str, Any], new: Mapping[str, Any]) -> tuple[Difference, ...]:
    return tuple(Difference(name, old.get(name), new.get(name)) for name in {**old, **new})


def _changed(old: Mapping[str, Any], new: Mapping[str, Any]) -> tuple[Difference, ...]:
    return tuple(pair for pair in _paired(old, new) if pair.old != pair.new)


def _settings(release: Release) -> dict[str, Any]:
    manifest = release.manifest
    keys = ("language", "model_version", "recipe", "model_sha256", "source_sha256")
    return {
        **{key: getattr(manifest, key) for key in keys},
        "backend": backend_of(manifest).name,
        "tokenizer_sha256": release.tokenizer_sha256,
        "graphs": ",".join(manifest.graphs),
        "gates": ",".join(gate.name for gate in manifest.gates),
        **(to_plain if manifest.config.is_decoder else stored_form)(manifest.config),
        **{key: value for key, value in to_plain(manifest.text_rules).items() if key != "words"},
        **{f"words.{key}": value for key, value in to_plain(manifest.text_rules.words).items()},
        "reading_prompt": stored_form(manifest.text_rules.reading_prompt),
        **{f"version of {name}": version for name, version in manifest.versions.items()},
    }


def _interfaces(release: Release) -> dict[str, str]:
    """List what an app's code depends on, as the packages declare it."""
    lines = {}
    for graph, entry in release.manifest.graphs.items():
        lines[f"{graph} resource"] = release.resource_name(graph)
        for role, function in entry.functions.items():
            lines[f"{graph}/{role} function"] = function
            tensors = release.runner(graph).signature(role).describe()
            lines |= {f"{graph}/{role} {name}": line for name, line in tensors.items()}
    return lines


def _sizes(release: Release) -> dict[str, int]:
    """Key the sizes by graph, since a package's file name changes with its recipe."""
    manifest, sizes = release.manifest, file_sizes(release.manifest)
    graphs = {f"{graph} package": sizes[entry.path] for graph, entry in manifest.graphs.items()}
    return {"all files": sum(sizes.values()), **graphs, "tokenizer": sizes[manifest.tokenizer]}


def _quality(release: Release) -> dict[str, Any]:
    report = Report.read(release.root)
    gates = {gate.name: gate.figures for gate in report.gates}
    figures = {"runtime": report.runtime} | {key: gates["quality"].get(key) for key in _QUALITY if "quality" in gates}
    if ranking := gates.get("ranking"):
        figures |= {"cases": ranking.get("cases"), "top1_accuracy": ranking.get("model", {}).get("top1_accuracy")}
    return figures
