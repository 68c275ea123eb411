"""The last step of building and of compiling: the client documents, and the manifest that lists every file."""

from dataclasses import replace
from pathlib import Path, PurePosixPath

from vpack.contracts.resources import COMPILED_SUFFIX, PACKAGE_SUFFIX
from vpack.contracts.text import FixtureTexts
from vpack.files.folders import MANIFEST, REPORTS
from vpack.files.hashes import FileRecord, hash_file, list_files
from vpack.plugins.language import Language
from vpack.release.folder import Release
from vpack.release.manifest import Manifest


def listed_files(root: Path, known: dict[str, FileRecord] | None = None) -> dict[str, FileRecord]:
    """What manifest.json lists: all but itself and the reports, which differ from run to run."""
    names = (name for name in list_files(root) if name not in (MANIFEST, *REPORTS))
    return {name: (known or {}).get(name) or hash_file(root / name) for name in names}


def write_documents(release: Release, language: Language, texts: FixtureTexts) -> Manifest:
    """Write the language's documents into a release that has none, then its manifest, and return that."""
    documents = language.client_documents(release, texts)
    for document in documents:
        (release.root / document.path).parent.mkdir(parents=True, exist_ok=True)
        (release.root / document.path).write_bytes(document.content)
    manifest = replace(
        release.manifest,
        documents=tuple(document.path for document in documents),
        hooks=dict(sorted({**release.manifest.hooks, **language.answered_by}.items())),
        files=listed_files(release.root, dict(release.manifest.files)),
    )
    manifest.write(release.root)
    return manifest


def file_sizes(manifest: Manifest) -> dict[str, int]:
    """The bytes of each file, with a model or a tokenizer's folder counted as one."""
    sizes: dict[str, int] = {}
    for name, record in manifest.files.items():
        folders = map(str, reversed(PurePosixPath(name).parents))
        whole = (
            path for path in folders if path.endswith((PACKAGE_SUFFIX, COMPILED_SUFFIX)) or path == manifest.tokenizer
        )
        key = next(whole, name)
        sizes[key] = sizes.get(key, 0) + record.bytes
    return sizes
