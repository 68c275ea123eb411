"""Stand-ins for what only a Mac has, and the hiding of the real things. Nothing here runs Xcode or Core ML."""

import os
import platform
import runpy
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

NO_MAC = Path(__file__).with_name("no_mac")
_SEARCH_PATHS = ("PATH", "PYTHONPATH")


def hide_apple_tools():
    """From now on this process and its children find neither Xcode nor Core ML."""
    for name in _SEARCH_PATHS:
        os.environ[name] = os.pathsep.join([str(NO_MAC), *_other_folders(name)])
    runpy.run_path(str(NO_MAC / "sitecustomize.py"))


def reveal_apple_tools(monkeypatch):
    """Undo that for one test."""
    for name in _SEARCH_PATHS:
        monkeypatch.setenv(name, os.pathsep.join(_other_folders(name)))
    monkeypatch.setattr(platform, "release", lambda: os.uname().release)


def _other_folders(name):
    return [folder for folder in os.environ.get(name, "").split(os.pathsep) if folder not in ("", str(NO_MAC))]


def install_xcrun(folder):
    """Write the stand-in `xcrun` into a new folder, and give that folder, to be put on PATH."""
    folder.mkdir()
    command = shlex.join([sys.executable, "-IS", str(Path(__file__).with_name("xcrun.py"))])
    (folder / "xcrun").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    (folder / "xcrun").chmod(0o755)
    return folder


def install_core_ml(monkeypatch):
    """Put the portable runtime behind coremltools' real `MLModel` and `CompiledMLModel`, in this process.

    It gives the class that replaces their binding to Core ML. Set its attributes to make it misbehave.
    """
    from coremltools.models import _compiled_model, model

    from vpack.backends.coreml import apple_tools
    from vpack.runtime import open_package

    class Proxy:
        refuses = ()
        """The suffixes of the models that it will not load."""
        drift = 0.0
        newest_specification = 10

        def __init__(self, path, compute_units, function_name, hints, asset):
            path = Path(path)
            if path.suffix in self.refuses:
                raise RuntimeError(f"{path} is made for another platform")
            with tempfile.TemporaryDirectory() as scratch:
                program = open_package(
                    path if path.suffix == ".mlpackage" else _decompiled(path, Path(scratch)), "portable"
                )
                if function_name and not program.package.spec.description.functions:
                    raise RuntimeError("the function name must be nil unless the model has functions")
                self.function = program.function(function_name or None)
            self.loaded.append((path.name, compute_units, function_name))

        @classmethod
        def maximum_supported_specification_version(cls):
            return cls.newest_specification

        def predict(self, inputs, state):
            return {name: value * (1 + self.drift) for name, value in self.function.run(inputs).items()}

    Proxy.loaded = []
    monkeypatch.setattr(model, "_MLModelProxy", Proxy)
    monkeypatch.setattr(_compiled_model, "_MLModelProxy", Proxy)
    monkeypatch.setattr(_compiled_model, "_macos_version", lambda: (15, 0))
    monkeypatch.setattr(apple_tools, "has_core_ml", lambda: True)
    return Proxy


def _decompiled(compiled, folder):
    """The package in what the stand-in `xcrun` wrote, so that it is those files that run."""
    shutil.copytree(compiled / "weights", folder / "Data/weights")
    shutil.copyfile(compiled / "model.mil", folder / "Data/model")
    (folder / "Manifest.json").write_text('{"rootModelIdentifier": "a", "itemInfoEntries": {"a": {"path": "model"}}}')
    return folder
