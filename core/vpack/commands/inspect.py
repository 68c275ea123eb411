"""`inspect`: describe and lint packages, whoever made them."""

from pathlib import Path

from vpack.backends import backend_for
from vpack.backends.protocol import PackageInfo
from vpack.io.folders import MANIFEST
from vpack.release.manifest import Manifest


def inspect(path: Path | str) -> list[PackageInfo]:
    """Describe and lint any ML Program or Core AI package, or each package of a release or a folder."""
    path = Path(path)
    # Compare the listed names: a Mac's file system would match a package's Manifest.json to manifest.json.
    names = sorted(entry.name for entry in path.iterdir()) if path.is_dir() else []
    if MANIFEST in names:
        packages = list(dict.fromkeys(entry.path for entry in Manifest.read(path).graphs.values()))
    else:
        packages = [name for name in names if name.endswith(backend_for(name).package_suffix)]
    return [backend_for(each).inspect(each) for each in [path / name for name in packages] or [path]]
