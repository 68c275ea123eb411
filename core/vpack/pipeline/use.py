"""One-off uses of a release or a package. For repeated ones, open a `Release` and keep its scorer."""

from collections.abc import Sequence
from pathlib import Path

from vpack.contracts.resources import PACKAGE_SUFFIX
from vpack.coreml.inspection import PackageInfo, inspect_package
from vpack.files.folders import MANIFEST
from vpack.inference.generator import Generation, Sampling
from vpack.inference.scorer import Scores
from vpack.release.folder import Release
from vpack.release.manifest import Manifest


def score(
    folder: Path | str, context: str, candidates: Sequence[str], *, graph: str | None = None, runtime: str | None = None
) -> Scores:
    """Score candidates that continue a context."""
    return Release.open(folder, runtime).scorer(graph).score(context, candidates)


def generate(
    folder: Path | str,
    prompt: str,
    sampling: Sampling | None = None,
    *,
    graph: str | None = None,
    runtime: str | None = None,
) -> Generation:
    """Continue a prompt."""
    return Release.open(folder, runtime).generator(graph).generate(prompt, sampling)


def inspect(path: Path | str) -> list[PackageInfo]:
    """Describe and lint any ML Program package, or each package of a release or a folder."""
    path = Path(path)
    # By its entries: a Mac's file system takes a package's Manifest.json for manifest.json.
    names = sorted(entry.name for entry in path.iterdir()) if path.is_dir() else []
    if MANIFEST in names:
        packages = list(dict.fromkeys(entry.path for entry in Manifest.read(path).graphs.values()))
    else:
        packages = [name for name in names if name.endswith(PACKAGE_SUFFIX)]
    return [inspect_package(path / name) for name in packages] or [inspect_package(path)]
