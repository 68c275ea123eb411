"""`swift`: write one Swift package for any number of releases."""

import os
import shutil
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from vpack.clients.swift.contents import RELEASES, Files, ServedRelease, records, source_files
from vpack.commands.verify import target_folders
from vpack.errors import InputError
from vpack.io.folders import FAILED_SUFFIX, MANIFEST, SWIFT_FORMAT, check_destination, staged_folder
from vpack.io.hashes import FileRecord, hash_file, is_ignored_file
from vpack.io.text import json_bytes
from vpack.messages import Progress, Step, silent
from vpack.parallel import single_threaded

VERSION = 1
_NAME_BYTES = 200
_XCODE_SETTINGS = ".swiftpm"


@dataclass(frozen=True)
class SwiftModel:
    """One release in the package. `name` is what `LanguageModel.bundled` takes."""

    name: str
    model_version: str
    ranking_graph: str
    completion_graph: str | None
    bytes: int
    """What it adds to an app."""
    memory: int
    """What it is estimated to take with the library's default budget."""


@dataclass(frozen=True)
class SwiftPackage:
    output: Path
    models: tuple[SwiftModel, ...]
    notes: tuple[str, ...]
    up_to_date: bool
    """Whether the output had these very files already."""


def swift(
    folders: Path | str | Iterable[Path | str], output: Path | str, *, force: bool = False, progress: Progress = silent
) -> SwiftPackage:
    """Write a Swift package with the releases, and with those in any folder of a config's targets."""
    destination = Path(output)
    named = _by_name(map(Path, [folders] if isinstance(folders, Path | str) else folders))
    check_destination(destination, True, named.values(), SWIFT_FORMAT)
    served = [ServedRelease.open(name, folder) for name, folder in named.items()]  # every refusal comes first
    files = source_files()
    with single_threaded():
        for each in served:
            progress(Step(f"Recording what {each.name} gives in Python"))
            files |= each.files()
    listed = records(files)
    files[MANIFEST] = json_bytes({"format": SWIFT_FORMAT, "format_version": VERSION, "files": listed})
    up_to_date = not force and _has_files(destination, listed | records({MANIFEST: files[MANIFEST]}))
    if not up_to_date:
        with staged_folder(destination, force, named.values(), SWIFT_FORMAT) as staging:
            _write(files, staging.folder)
            if (settings := destination / _XCODE_SETTINGS).is_dir():
                shutil.copytree(settings, staging.folder / _XCODE_SETTINGS, symlinks=True)
    notes = tuple(note for each in served for note in each.notes())
    return SwiftPackage(destination, tuple(_summary(each, listed) for each in served), notes, up_to_date)


def _by_name(given: Iterable[Path]) -> dict[str, Path]:
    """Name each release by its folder, in an order that does not depend on how they were given."""
    found: dict[str, tuple[str, Path]] = {}
    for folder in _release_folders(given):
        name = _model_name(folder.resolve().name if folder.name in ("", "..") else folder.name)
        _, twin = found.setdefault(unicodedata.normalize("NFC", name).casefold(), (name, folder))
        if os.path.realpath(twin) != os.path.realpath(folder):
            raise InputError(f"{twin} and {folder} would have one name in the app; rename one of the folders")
    if not found:
        raise InputError("there is no release to package; give one or more folders that `vpack build` wrote")
    return dict(sorted(found.values()))


def _model_name(folder: str) -> str:
    """Replace what a Swift string or a manifest's path cannot hold, and what would hide the folder in an app."""
    name = "".join(each if each.isprintable() and each not in '"\\:' else "_" for each in folder)
    name = name.encode()[:_NAME_BYTES].decode(errors="ignore")
    return f"_{name}" if name.startswith(".") or is_ignored_file(name) else name


def _release_folders(given: Iterable[Path]) -> Iterator[Path]:
    for folder in given:
        for target in target_folders(folder) or [folder]:
            if target.suffix == FAILED_SUFFIX and not (target / MANIFEST).exists():
                raise InputError(
                    f"{target}: the last build of {target.stem} failed a gate; "
                    "build it again, or name the releases one by one"
                )
            yield target


def _has_files(folder: Path, listed: dict[str, FileRecord]) -> bool:
    return all((folder / name).is_file() and hash_file(folder / name) == record for name, record in listed.items())


def _write(files: Files, folder: Path) -> None:
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            shutil.copyfile(content, path)
        else:
            path.write_bytes(content)


def _summary(served: ServedRelease, listed: dict[str, FileRecord]) -> SwiftModel:
    size = sum(record.bytes for name, record in listed.items() if name.startswith(f"{RELEASES}/{served.name}/"))
    version = served.release.manifest.model_version
    return SwiftModel(served.name, version, *served.estimator.graphs, size, served.footprint.total)
