"""What this machine can do, found without importing NumPy or coremltools."""

import platform
import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec

from vpack.errors import InputError

# The kernel of macOS 15. A Python built for an old SDK is told that every macOS is 10.16.
_FIRST_DARWIN = 24
_NATIVE_MODULES = ("libmilstoragepython", "libmodelpackage")


def describe_host() -> str:
    return f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"


def has_core_ml() -> bool:
    """Whether this machine has a Core ML that loads programs for iOS 18."""
    return sys.platform == "darwin" and int(platform.release().partition(".")[0]) >= _FIRST_DARWIN


def require_supported_platform() -> None:
    """Where coremltools has no wheel, pip installs its source, which imports well but cannot write a package."""
    spec = find_spec("coremltools")
    folders = list(spec.submodule_search_locations or ()) if spec else []
    if not all(PathFinder.find_spec(name, folders) for name in _NATIVE_MODULES):
        raise InputError(
            f"coremltools' native code is not installed on this machine ({describe_host()}); install vpack with "
            "Python 3.11 to 3.13, on Linux x86-64 or a Mac with Apple silicon, where coremltools has a wheel"
        )
