"""What this machine has, and whether its libraries can convert and run a model."""

import logging
import tempfile
from dataclasses import dataclass
from pathlib import Path

from vpack.contracts.progress import Progress, Step, silent
from vpack.coreml.compile import find_compiler
from vpack.errors import VpackError
from vpack.host import describe_host, require_supported_platform
from vpack.parallel import exclusive
from vpack.pipeline.versions import BUILDING, OPTIONAL, versions
from vpack.plugins.listing import PluginInfo, list_plugins

_IDS = (2, 7, 1, 8, 2, 8)


@dataclass(frozen=True)
class Trial:
    """One step with the tiny model. `detail` holds its figure, or what went wrong."""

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
    trials: tuple[Trial, ...]

    @property
    def passed(self) -> bool:
        return all(trial.passed for trial in self.trials) and not any(plugin.broken for plugin in self.plugins)


@exclusive()
def doctor(*, progress: Progress = silent) -> Diagnosis:
    """A library that is missing or broken gives a failed trial, not an error."""
    plugins, libraries = tuple(list_plugins()), (*BUILDING, "pluggy", *OPTIONAL)
    runtimes: tuple[str, ...] = ()
    trials, step = [], "convert"
    progress(Step("Converting and running a tiny model"))
    with tempfile.TemporaryDirectory(prefix="vpack-doctor-") as scratch:
        try:
            from vpack.runtime import available_runtimes

            runtimes = available_runtimes()
            require_supported_platform()
            model = _TinyModel(Path(scratch))
            trials.append(Trial(step, True, "traced, converted and saved"))
            for runtime in runtimes:
                step = f"run ({runtime})"
                trials.append(Trial(step, *model.run(runtime)))
        except VpackError as error:  # it has its own cause and remedy
            trials.append(Trial(step, False, str(error)))
        except Exception as error:  # finding what raises is the point
            logging.getLogger(__name__).debug("%s failed", step, exc_info=True)
            trials.append(Trial(step, False, f"{type(error).__name__}: {error}; reinstall vpack's dependencies"))
    return Diagnosis(
        host=describe_host(),
        versions={**dict.fromkeys(libraries), **versions(libraries)},
        runtimes=runtimes,
        compiler=find_compiler(),
        plugins=plugins,
        trials=tuple(trials),
    )


class _TinyModel:
    """Its imports are deferred because they are among what is tried."""

    def __init__(self, scratch: Path) -> None:
        from vpack.contracts.model import ModelConfig
        from vpack.coreml.convert import convert, name_by_content
        from vpack.coreml.save import PackageFunction, save_package
        from vpack.graphs.modules import Stateless, trace_module
        from vpack.graphs.signatures import graph_signature
        from vpack.model.decoder import Decoder
        from vpack.model.generated import random_weights

        config = ModelConfig(
            vocab_size=64, context_length=16, d_model=32, n_layers=1, n_heads=2, n_kv_heads=2, head_dim=16, d_ff=48
        )
        weights = random_weights(config)
        self._decoder, self._package = Decoder(config, weights), scratch / "Tiny.mlpackage"
        traced = trace_module(Stateless(self._decoder), graph_signature(config, "stateless"))
        converted = convert(traced, name_by_content(weights), scratch, short_passes=True)
        save_package(self._package, [PackageFunction("main", converted)], weights, {}, {})

    def run(self, runtime: str) -> tuple[bool, str]:
        import numpy as np

        from vpack.inference.agreement import compare
        from vpack.runtime import open_package

        outputs = open_package(self._package, runtime).function().run({"input_ids": np.array([_IDS], np.int32)})
        agreement = compare(self._decoder.sequence_logits(_IDS), outputs["logits"][0])
        summary = f"max error {agreement.figures()['max_abs']:.1e} against PyTorch"
        return agreement.passed, summary if agreement.passed else str(agreement)
