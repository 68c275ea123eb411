"""`doctor`: list what is installed, and test that the libraries can convert and run a model."""

import logging
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from vpack.backends import BACKENDS, DEFAULT_BACKEND
from vpack.backends.protocol import Backend, PackageFunction
from vpack.building.job import find_compiler
from vpack.building.versions import building_libraries, versions
from vpack.commands.plugins import PluginInfo, list_plugins
from vpack.errors import VpackError
from vpack.extras import missing_module
from vpack.graphs import graph_signature
from vpack.messages import Progress, Step, describe_host, silent
from vpack.parallel import exclusive
from vpack.types import ModelConfig

_IDS = (2, 7, 1, 8, 2, 8)


@dataclass(frozen=True)
class DoctorCheck:
    name: str
    passed: bool
    detail: str


@dataclass(frozen=True)
class Diagnosis:
    host: str
    versions: dict[str, str | None]
    """None where a library is not installed."""
    runtimes: tuple[str, ...]
    compiler: str | None
    plugins: tuple[PluginInfo, ...]
    checks: tuple[DoctorCheck, ...]

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks) and not any(plugin.broken for plugin in self.plugins)


@exclusive()
def doctor(*, progress: Progress = silent) -> Diagnosis:
    """Diagnose this installation. A broken library fails its check; a back end that is not installed has no check."""
    plugins = tuple(list_plugins())
    installed = [each for each in BACKENDS if not (each.extra and missing_module(each.extra))]
    libraries = (*(name for each in BACKENDS for name in building_libraries(each)), "pluggy", "transformers")
    progress(Step("Converting and running a tiny model"))
    return Diagnosis(
        host=describe_host(),
        versions={**dict.fromkeys(libraries), **versions(libraries)},
        runtimes=tuple(runtime for each in installed for runtime in each.runtimes()),
        compiler=find_compiler(DEFAULT_BACKEND),
        plugins=plugins,
        checks=tuple(check for each in installed for check in _checks(each)),
    )


def _checks(backend: Backend) -> Iterator[DoctorCheck]:
    step = "convert" if backend is DEFAULT_BACKEND else f"convert ({backend.name})"
    with tempfile.TemporaryDirectory(prefix="vpack-doctor-") as scratch:
        try:
            run = _save_tiny_model(backend, Path(scratch))
            yield DoctorCheck(step, True, "traced, converted and saved")
            for runtime in backend.runtimes():
                step = f"run ({runtime})"
                yield DoctorCheck(step, *run(runtime))
        except VpackError as error:  # its message already has a remedy
            yield DoctorCheck(step, False, str(error))
        except Exception as error:  # any failure is a diagnosis
            logging.getLogger(__name__).debug("%s failed", step, exc_info=True)
            yield DoctorCheck(step, False, f"{type(error).__name__}: {error}; reinstall vpack's dependencies")


def _save_tiny_model(backend: Backend, scratch: Path) -> Callable[[str], tuple[bool, str]]:
    """Return a function that runs the model on a runtime. The imports are here because they are part of the test."""
    backend.require_platform()
    import numpy as np

    from vpack.graphs.checks.tolerance import compare
    from vpack.graphs.module import graph_module, trace_module
    from vpack.model.decoder import Decoder
    from vpack.model.weights import name_by_content, random_weights

    config = ModelConfig(
        vocab_size=64, context_length=16, d_model=32, n_layers=1, n_heads=2, n_kv_heads=2, head_dim=16, d_ff=48
    )
    decoder, package = Decoder(config, weights := random_weights(config)), scratch / f"Tiny{backend.package_suffix}"
    traced = trace_module(graph_module(decoder, "stateless"), graph_signature(config, "stateless"))
    converted = backend.convert(traced, name_by_content(weights), scratch, True, {})
    backend.save(package, [PackageFunction("main", converted)], weights, {})

    def run(runtime: str) -> tuple[bool, str]:
        outputs = backend.open(package, runtime).function().run({"input_ids": np.array([_IDS], np.int32)})
        agreement = compare(decoder.sequence_logits(_IDS), outputs["logits"][0])
        summary = f"max error {agreement.figures()['max_abs']:.1e} against PyTorch"
        return agreement.passed, summary if agreement.passed else str(agreement)

    return run
