"""Publish a release atomically: copy it from the cache, build it, or leave the output alone if it is up to date."""

import gc
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeAlias

from vpack.building.existing import Existing, OutdatedError
from vpack.building.job import BuildJob, Built, GateFailedError, remove_failure, write_failure_report
from vpack.errors import CheckError, InputError
from vpack.io.folders import RELEASE_FORMAT, OutputExistsError, Staging, staged_folder
from vpack.messages import Step
from vpack.parallel import exclusive
from vpack.plugins.language import DEFAULT, reads_of
from vpack.release.manifest import Manifest, is_compiled
from vpack.release.report import Report
from vpack.sources.hugging_face.hub import collecting_offline_warnings
from vpack.types import Bundle

Make: TypeAlias = Callable[[BuildJob, Staging], Bundle]
"""Fills a staging folder with a release, and returns its source."""


@exclusive()
def publish(job: BuildJob, make: Make, keep: Iterable[Path] = ()) -> Built:
    """Publish the job's release. An output that contains an input, or a path in `keep`, is never replaced."""
    settings, output = job.settings, job.settings.destination
    with collecting_offline_warnings() as warnings:
        try:
            with staged_folder(output, settings.force, [*settings.inputs.values(), *keep], RELEASE_FORMAT) as staging:
                _fill(job, make, staging)
                built = Built(output, Manifest.read(staging.folder), Report.read(staging.folder))
                if warnings:
                    _with_notes(built, warnings).report.write(staging.folder)
        except OutputExistsError as refusal:
            try:
                built = _up_to_date(job, make)
            except OutdatedError as difference:
                raise InputError(f"{refusal}. It is not up to date: {difference}") from None
    remove_failure(output)
    return _with_notes(built, warnings)


def _with_notes(built: Built, notes: Iterable[str]) -> Built:
    """Add notes on this run to the report alone: the manifest and the cache must not depend on the network."""
    return replace(built, report=replace(built.report, notes=tuple(dict.fromkeys((*built.report.notes, *notes)))))


def _fill(job: BuildJob, make: Make, staging: Staging) -> None:
    if job.releases and job.releases.restore(staging.folder):
        job.progress(Step("Copying from the cache"))
    else:
        _ = job.language  # a broken plugin is refused before any progress is shown
        job.progress(Step("Loading the model"))
        try:
            _make_and_store(job, make, staging)
        except GateFailedError as failure:
            output = job.settings.destination
            raise write_failure_report(str(failure), "Nothing was published", failure.so_far, output) from None
    # After caching, as the cache key does not cover Xcode or Core ML.
    if job.will_compile or "native" in job.backend.runtimes():
        from vpack.building.compile import finish_on_a_mac  # loads NumPy

        finish_on_a_mac(job, staging)


def _up_to_date(job: BuildJob, make: Make) -> Built:
    """Compare the output with what this build would give. Only a cache miss needs a full build."""
    existing, releases = Existing.open(job), job.releases
    with TemporaryDirectory(prefix="vpack-compare-") as scratch:
        staging = Staging(Path(scratch, "new"), Path(scratch))
        staging.folder.mkdir()
        if not (releases and releases.restore(staging.folder)):
            if releases and releases.built_from_other_inputs(existing.is_made_from):
                raise OutdatedError("it was built from other inputs, settings or code")
            job.progress(Step("Comparing with the release that is there"))
            existing.require_same_plan(job)
            try:
                _make_and_store(job, make, staging)
            except CheckError as failure:
                raise OutdatedError(f"with these inputs, {failure}") from None
        if not existing.is_made_from(staging.folder):
            raise OutdatedError("these inputs and settings give another release")
    if is_compiled(existing.manifest):
        existing.require_same_documents(job.language)
    return Built(existing.root, existing.manifest, existing.report, up_to_date=True)


def _make_and_store(job: BuildJob, make: Make, staging: Staging) -> None:
    with ExitStack() as stack:
        if gc.isenabled():  # importing and converting make millions of objects; scanning them takes a fifth of the time
            stack.callback(gc.enable)
            gc.disable()
        bundle, cases = make(job, staging), job.settings.cases
        read, is_module = bundle.files, bundle.module is not None
        del bundle
    if is_module:
        return  # its weights may come from anywhere, such as a file that native code read unseen
    # A plugin reads cases lazily, outside `watching`. Given one file, it may read others that are not in the cache key.
    if job.releases and not (cases and cases.is_file() and job.language.answered_by["load_cases"] != DEFAULT):
        job.releases.store(staging.folder, read, _mark_as_cached, reads_of(job.language))


def _mark_as_cached(folder: Path) -> None:
    """Set `from_cache` when storing, so that a cache hit need not render the report again."""
    replace(Report.read(folder), from_cache=True).write(folder)
