"""Find Core ML, coremltools' native code and Xcode without importing them, and run Xcode's compiler."""

import platform
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from vpack.backends.protocol import Target
from vpack.errors import CheckError, InputError
from vpack.messages import describe_host
from vpack.processes import run_program

TARGET = Target(minimum_ios=18, compute_units="CPU_ONLY")
PACKAGE_SUFFIX, COMPILED_SUFFIX = ".mlpackage", ".mlmodelc"

# The kernel of macOS 15. A Python built for an old SDK is told that every macOS is 10.16.
_FIRST_DARWIN = 24
_NATIVE_MODULES = ("libmilstoragepython", "libmodelpackage")
_FIND_SECONDS, _COMPILE_SECONDS = 120, 1800
_SHOWN_CHARACTERS = 600


def has_core_ml() -> bool:
    """Tell whether this machine's Core ML can load programs for iOS 18."""
    return sys.platform == "darwin" and int(platform.release().partition(".")[0]) >= _FIRST_DARWIN


def require_supported_platform() -> None:
    """Refuse a coremltools that pip installed from source: it imports, but cannot write a package."""
    spec = find_spec("coremltools")
    folders = list(spec.submodule_search_locations or ()) if spec else []
    if not all(PathFinder.find_spec(name, folders) for name in _NATIVE_MODULES):
        raise InputError(
            f"coremltools' native code is not installed on this machine ({describe_host()}); install vpack with "
            "Python 3.11 to 3.13, on Linux x86-64 or a Mac with Apple silicon, where coremltools has a wheel"
        )


def find_compiler() -> str | None:
    """Return the path of coremlcompiler, or None. Every Mac has xcrun, but only Xcode brings the compiler."""
    try:
        found = run_program(["xcrun", "--find", "coremlcompiler"], _FIND_SECONDS)
    except OSError:
        return None
    return found.stdout.strip() if found.returncode == 0 else None


def require_xcrun() -> None:
    if shutil.which("xcrun") is None:
        raise InputError(
            "compiling needs macOS 15 or later with Xcode 16 or later, and this machine has no xcrun; "
            "copy the release folder to a Mac, and run `vpack compile` there"
        )


def compile_package(package: Path, folder: Path) -> Path:
    """Compile into an empty folder, and return the .mlmodelc in it."""
    target = ("--platform", "ios", "--deployment-target", f"{TARGET.minimum_ios}.0")
    try:
        with temporary_copy(package) as copy:
            command = ("xcrun", "coremlcompiler", "compile", str(copy.absolute()), str(folder.absolute()), *target)
            result = run_program(command, _COMPILE_SECONDS)
    except TimeoutError:
        raise CheckError(f"{package.name}: coremlcompiler took over {_COMPILE_SECONDS} s; run it again") from None
    said = " ".join((result.stderr.strip() or result.stdout).split())[-_SHOWN_CHARACTERS:] or "no message"
    if result.returncode and find_compiler() is None:
        raise InputError(
            f"xcrun finds no coremlcompiler ({said}); install Xcode 16 or later, as the Command Line Tools lack it, "
            "and select it with `xcode-select --switch`"
        )
    if result.returncode:
        raise CheckError(
            f"{package.name}: coremlcompiler failed with status {result.returncode} ({said}); "
            "check that Xcode is version 16 or later"
        )
    compiled = folder / package.with_suffix(COMPILED_SUFFIX).name
    if not (compiled / "coremldata.bin").is_file():
        raise CheckError(
            f"{package.name}: coremlcompiler reported success, but wrote no whole {compiled.name} ({said}); "
            "check the free space and the installation of Xcode"
        )
    return compiled


@contextmanager
def temporary_copy(package: Path) -> Iterator[Path]:
    """Copy a package for Apple's tools, which rewrite the Manifest.json of each package that they open."""
    with tempfile.TemporaryDirectory(prefix="vpack-copy-") as folder:
        copy = Path(folder, package.stem + PACKAGE_SUFFIX)
        try:
            shutil.copytree(package, copy, symlinks=True, copy_function=shutil.copyfile)
        except OSError as error:
            raise InputError(
                f"{package}: cannot be copied to {copy.parents[1]} for Apple's tools; "
                "free some space there or set TMPDIR, and check that its files can be read"
            ) from error
        yield copy
