"""Build a release and publish it atomically, or leave the output alone if it equals what was built."""

import gc
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from vpack.building.existing import Existing, OutdatedError
from vpack.building.job import BuildJob, Built, GateFailedError, remove_failure, write_failure_report
from vpack.building.on_a_mac import finish_on_a_mac
from vpack.building.steps import make_release
from vpack.errors import CheckError, InputError
from vpack.io.folders import RELEASE_FORMAT, OutputExistsError, Staging, staged_folder
from vpack.messages import Step
from vpack.parallel import exclusive
from vpack.release.manifest import Manifest
from vpack.release.report import Report
from vpack.sources.hugging_face.hub import collecting_offline_warnings


@exclusive()
def publish(job: BuildJob, keep: Iterable[Path] = ()) -> Built:
    """Publish the job's release. An output that contains an input, or a path in `keep`, is never replaced."""
    settings, output = job.settings, job.settings.destination
    with collecting_offline_warnings() as warnings, ExitStack() as stack:
        if gc.isenabled():  # importing and converting make millions of objects; scanning them takes a fifth of the time
            stack.callback(gc.enable)
            gc.disable()
        try:
            with staged_folder(output, settings.force, [*settings.inputs.values(), *keep], RELEASE_FORMAT) as staging:
                make_release(job, staging)
                if job.will_compile or "native" in job.backend.runtimes():
                    finish_on_a_mac(job, staging)
                built = Built(output, Manifest.read(staging.folder), Report.read(staging.folder))
                if notes := (*warnings, *job.language.notes):
                    _with_notes(built, notes).report.write(staging.folder)
        except GateFailedError as failure:
            raise write_failure_report(str(failure), "Nothing was published", failure.so_far, output) from None
        except OutputExistsError as refusal:
            try:
                built = _up_to_date(job)
            except OutdatedError as difference:
                raise InputError(f"{refusal}. It is not up to date: {difference}") from None
    remove_failure(output)
    return _with_notes(built, (*warnings, *job.language.notes))


def _with_notes(built: Built, notes: Iterable[str]) -> Built:
    """Add notes on this run to the report alone: the manifest must not depend on the network, or on other plugins."""
    return replace(built, report=replace(built.report, notes=tuple(dict.fromkeys((*built.report.notes, *notes)))))


def _up_to_date(job: BuildJob) -> Built:
    """Build the release elsewhere, and require that the output equals it."""
    existing = Existing.open(job)
    job.progress(Step("Building again, to compare with the release that is there"))
    with TemporaryDirectory(prefix="vpack-compare-") as scratch:
        staging = Staging(Path(scratch, "new"), Path(scratch))
        staging.folder.mkdir()
        try:
            make_release(job, staging, existing.require_same_plan)
        except CheckError as failure:
            raise OutdatedError(f"with these inputs, {failure}") from None
        existing.require_same(staging.folder, job.language)
    return Built(existing.root, existing.manifest, existing.report, up_to_date=True)
