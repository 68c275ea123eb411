"""`compile`: put compiled models into a release. The work is done on a staged copy, so a failure changes nothing."""

import shutil
from pathlib import Path

from vpack.building.job import Built, remove_failure, require_compiler_and_core_ml
from vpack.building.on_a_mac import compile_staged
from vpack.errors import CheckError, InputError
from vpack.gates.release import files_gate
from vpack.io.folders import MANIFEST, staged_folder
from vpack.messages import Progress, Step, silent
from vpack.parallel import exclusive
from vpack.plugins.discovery import installed_languages
from vpack.plugins.language import DEFAULT, Language, load_language
from vpack.release.folder import Release, open_as_gated
from vpack.release.manifest import Manifest, backend_of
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
    release = open_as_gated(folder)
    root, manifest, backend = release.root, release.manifest, backend_of(release.manifest)
    if not backend.compiler:
        raise InputError(
            f"{root}: is a {backend.title} release, and `vpack compile` is for Core ML releases; "
            f"bundle its {backend.package_suffix} packages as they are"
        )
    if require_compiled:
        require_compiler_and_core_ml(backend)
    backend.compiler.require()
    language = language or _documents_plugin(release)
    progress(Step("Checking the hashes"))
    if failures := files_gate(release).failures:
        raise CheckError(f"{failures[0].error}. Nothing was compiled")
    Report.read(root)  # if it is missing or damaged, the error should name this path and not the copy's
    with staged_folder(root, force=True) as staging:
        for name in (MANIFEST, REPORT, *manifest.files):
            (staging.folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(root / name, staging.folder / name)
        compile_staged(staging, language, root, progress, require_compiled)
        if Manifest.read(root) != manifest:
            raise InputError(f"{root}: another run replaced it while it was being compiled; compile it again")
        built = Built(root, Manifest.read(staging.folder), Report.read(staging.folder))
    remove_failure(root)
    return built


def _documents_plugin(release: Release) -> Language:
    """Load the plugin that wrote the client documents in the build. The generic documents need none."""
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
