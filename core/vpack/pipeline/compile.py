"""Finish a release on a Mac. The work is done on a copy, so the release stays valid whatever fails."""

import shutil
from pathlib import Path

from vpack.contracts.progress import Progress, Step, silent
from vpack.coreml.compile import require_xcrun
from vpack.errors import CheckError, InputError
from vpack.files.folders import MANIFEST, staged_folder
from vpack.parallel import exclusive
from vpack.pipeline.apple_tools import require_xcode_and_core_ml
from vpack.pipeline.build import Built
from vpack.pipeline.compile_stage import compile_stage
from vpack.pipeline.failures import remove_failure
from vpack.pipeline.verify import files_gate
from vpack.plugins.discovery import installed_languages
from vpack.plugins.language import DEFAULT, Language, load_language
from vpack.release.folder import Release
from vpack.release.manifest import Manifest
from vpack.release.report import REPORT, Report


@exclusive()
def compile(
    folder: Path | str, *, language: Language | None = None, require_compiled: bool = False, progress: Progress = silent
) -> Built:
    """Put compiled models in place of a release's packages, and replay its probes on Core ML.

    `language` is for a release that was built with a plugin that is not installed. With `require_compiled`, Core ML
    must run the compiled models themselves, not their packages. A changed file, a failure of the compiler or a failed
    replay raises `CheckError`, and a machine without Xcode `InputError`.
    """
    release = Release.open(folder, "portable")
    root, manifest = release.root, release.manifest
    if require_compiled:
        require_xcode_and_core_ml()
    require_xcrun()
    language = language or _author_of_documents(release)
    progress(Step("Checking the hashes"))
    if failures := files_gate(release).failures:
        raise CheckError(f"{failures[0].error}. Nothing was compiled")
    Report.read(root)  # it has no hash; if it is missing or damaged, say so by its own path
    with staged_folder(root, force=True) as stage:
        for name in (MANIFEST, REPORT, *manifest.files):
            (stage.folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(root / name, stage.folder / name)
        compile_stage(stage, language, root, progress, require_compiled)
        if Manifest.read(root) != manifest:
            raise InputError(f"{root}: another run replaced it while it was being compiled; compile it again")
        built = Built(root, Manifest.read(stage.folder), Report.read(stage.folder))
    remove_failure(root)
    return built


def _author_of_documents(release: Release) -> Language:
    """Whoever answered `client_documents` in the build. The generic documents need no plugin."""
    code, provider = release.manifest.language, release.manifest.hooks.get("client_documents", DEFAULT)
    if provider == DEFAULT:
        return Language.of_defaults(code)
    distribution = provider.partition(" ")[0]
    if not any((entry.code, entry.distribution) == (code, distribution) for entry in installed_languages()):
        raise InputError(
            f"{release.root}: its client documents must be written again by the plugin that built it, "
            f"{provider} (language {code!r}), which is not installed; install it on this machine"
        )
    return load_language(code)
