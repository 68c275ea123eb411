"""`generate`: continue one prompt."""

from pathlib import Path

from vpack.inference.generator import Generation, Sampling
from vpack.release.folder import Release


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
