"""The steps of one build, from a source to a checked release."""

from collections.abc import Callable
from dataclasses import replace

from vpack.backends.protocol import WeightPool
from vpack.building import assemble, convert, fitting, packages, planning, samples
from vpack.building.job import BuildJob
from vpack.compression import compress
from vpack.gates.results import Loaded, SavedFp32, SavedToShip
from vpack.gates.strict import noise_of
from vpack.io.folders import Staging
from vpack.parallel import single_threaded
from vpack.release.manifest import file_sizes
from vpack.release.plan import BuildPlan


def make_release(job: BuildJob, staging: Staging, on_plan: Callable[[BuildPlan], None] = lambda plan: None) -> None:
    """Fill the staging folder with a release. `vpack.gates.GATES` lists what is checked."""
    timer, pool, language = assemble.StageTimer(job.progress), WeightPool(), job.language

    timer.start("Loading the model")
    plan = planning.plan_build(job)
    on_plan(plan)
    gates = assemble.require_gates(Loaded(plan), (), timer)

    with single_threaded(load_torch=True):
        timer.start("Tracing and converting")
        with convert.converting(plan, language, job.cache, staging.scratch) as converted:
            forward, calls = planning.plan_checks(plan)  # while the workers convert
            functions = converted()
        selection = packages.select_weights(plan, language, functions)
        plan = planning.with_selection(plan, language, selection)
        model = planning.under_test(plan, language, selection.stored, calls)

        timer.start("Checking the FP32 packages")
        fp32 = packages.save(plan, functions, {}, staging.scratch / "fp32", pool)
        request = packages.compression_job(plan, selection, fp32, timer)
        gates = assemble.require_gates(SavedFp32(plan, fp32, model, forward, selection.selected), gates, timer)
        model = replace(model, noise=noise_of(gates))
        del forward  # it may hold a second copy of the model

        timer.start("Compressing")
        compression = compress(request)
        tensors, saved = packages.tensor_records(plan, selection, compression), fp32
        if not plan.recipe.is_lossless:
            timer.start("Checking the compressed packages")
            saved = packages.save(plan, functions, compression.encoded, staging.scratch / "compressed", pool)
        shipped = SavedToShip(plan, saved, model, fp32, compression, tensors, timer)
        gates = assemble.require_gates(shipped, gates, timer)

        release = assemble.place_resources(shipped, gates, staging.folder, pool)
        report = assemble.make_report(shipped, gates, timer)
        del compression, shipped  # the packages have the compressed weights, and the peak of memory is still to come
        if plan.lexicon and plan.lexicon.record.readings:
            timer.start(fitting.STAGE)
            weights, notes = fitting.fit_weights(release, plan, timer)
            release.manifest = replace(release.manifest, conversion=weights, notes=(*release.manifest.notes, *notes))
            report = replace(report, notes=release.manifest.notes)
        timer.start("Taking samples")
        report = replace(report, samples=samples.take_samples(release, plan))
        timer.start("Writing the fixtures")
        assemble.record_probes(release, plan, calls)
        manifest = assemble.write_documents(release, language, plan.texts)
        replace(report, sizes=file_sizes(manifest), timings=timer.seconds()).write(staging.folder)
