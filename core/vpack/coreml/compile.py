"""Compile a .mlpackage into the .mlmodelc that an iOS app bundles, with Xcode's compiler."""

import shutil
import subprocess
from pathlib import Path

from vpack.contracts.resources import COMPILED_SUFFIX
from vpack.errors import CheckError, InputError

_TARGET = ("--platform", "ios", "--deployment-target", "18.0")
_FIND_SECONDS, _COMPILE_SECONDS = 120, 1800
_SHOWN_CHARACTERS = 600


def find_compiler() -> str | None:
    """Where coremlcompiler is. Every Mac has xcrun, but only Xcode brings the compiler."""
    try:
        found = _xcrun("--find", "coremlcompiler", seconds=_FIND_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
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
    arguments = ("coremlcompiler", "compile", str(package.absolute()), str(folder.absolute()), *_TARGET)
    try:
        result = _xcrun(*arguments, seconds=_COMPILE_SECONDS)
    except subprocess.TimeoutExpired:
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


def _xcrun(*arguments: str, seconds: int) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        ["xcrun", *arguments], stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=seconds
    )
