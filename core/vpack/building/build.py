"""One build, from a source to a checked release. `make_release` is its data flow."""

from dataclasses import replace
from typing import Unpack

from vpack.backends.protocol import WeightPool
from vpack.building.job import BuildJob, Built
from vpack.building.publish import publish
from vpack.config.settings import Options, make_settings
from vpack.io.folders import Staging
from vpack.messages import Progress, silent
from vpack.parallel import single_threaded
from vpack.plugins.language import Language
from vpack.release.manifest import file_sizes
from vpack.types import Bundle


def build(lang: str | Language, *, progress: Progress = silent, **options: Unpack[Options]) -> Built:
    """Build and check a release. The options are those of `vpack build` and of a config target.

    `lang` is an installed language's code, or a `Language` made from a plugin object. A failed gate raises
    `CheckError`, and bad input `InputError`; either way the output is left as it was. Without `force`, an output
    that exists is refused unless it is up to date.
    """
    code, language = (lang.code, lang) if isinstance(lang, Language) else (lang, None)
    return publish(BuildJob(make_settings({"lang": code, **options}), progress, language), make_release)


def make_release(job: BuildJob, staging: Staging) -> Bundle:
    """Fill the staging folder with a release, and return its source. `vpack.gates.GATES` lists what is checked."""
    from vpack.building import assemble, convert, packages, planning  # a build from the cache needs none
    from vpack.compression import compress
    from vpack.gates.results import Loaded, SavedFp32, SavedToShip
    from vpack.gates.strict import noise_of

    timer, pool, language = assemble.StageTimer(job.progress), WeightPool(), job.language

    timer.start("Loading the model")
    plan = planning.plan_build(job)
    gates = assemble.require_gates(Loaded(plan), (), timer)

    with single_threaded(load_torch=True):
        timer.start("Tracing and converting")
        with convert.converting(plan, language, job.cache, staging.scratch) as converted:
            oracle, calls = planning.plan_trials(plan)  # while the workers convert
            functions = converted()
        selection = packages.select_weights(plan, language, functions)
        plan = planning.with_selection(plan, language, selection)
        model = planning.under_test(plan, language, selection.stored, calls)

        timer.start("Checking the FP32 packages")
        fp32 = packages.save(plan, functions, {}, staging.scratch / "fp32", pool)
        request = packages.compression_job(plan, selection, fp32, timer)
        gates = assemble.require_gates(SavedFp32(plan, fp32, model, oracle, selection.selected), gates, timer)
        model = replace(model, allowance=noise_of(gates).allowance)
        del oracle  # it may hold a second copy of the model

        timer.start("Compressing")
        compression = compress(request)
        tensors, saved = packages.tensor_records(plan, selection, compression), fp32
        if not plan.recipe.is_lossless:
            timer.start("Checking the compressed packages")
            saved = packages.save(plan, functions, compression.encoded, staging.scratch / "compressed", pool)
        shipped = SavedToShip(plan, saved, model, fp32, compression, tensors, timer)
        gates = assemble.require_gates(shipped, gates, timer)

        timer.start("Writing the fixtures")
        release = assemble.place_resources(shipped, gates, staging.folder, pool)
        report = assemble.make_report(shipped, gates, timer)
        del compression, shipped  # the packages have the compressed weights, and the peak of memory is still to come
        assemble.record_probes(release, plan, calls)
        manifest = assemble.write_documents(release, language, plan.texts)
        replace(report, sizes=file_sizes(manifest), timings=timer.seconds()).write(staging.folder)
    return plan.bundle
