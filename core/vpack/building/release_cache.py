"""Cache whole releases, and find them again without loading the model, torch or coremltools.

Which files the source and the plugin read is known only after a build. So the cache key covers everything else, and
each entry lists what was read. It is a hit if those files have the same hashes (they may have moved), no file was
added beside them, and each hub model is at the same commit. A build is not cached if any of that changed as it ran.
"""

import os
import platform
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from vpack.building.cache import (
    OPTIONAL,
    Cache,
    Entry,
    building_libraries,
    code_hash,
    own_code,
    package_folders,
    versions,
)
from vpack.config.settings import INPUT_KEYS, Settings
from vpack.errors import InputError
from vpack.io.folders import FAILED_SUFFIX, MANIFEST, RELEASE_FORMAT, format_of
from vpack.io.hashes import FileRecord, hash_file, linked_inventory, list_files, sha256_json
from vpack.io.reads import Reads, names_in, unwatched, watching
from vpack.io.records import parse_record
from vpack.plugins.discovery import LanguageEntry
from vpack.sources.hugging_face.hub import is_hub_file, resolve_revision, revisions_behind

# A release is cached before compiling, and does not depend on where it is written.
_NOT_IN_KEY = ("output", "force", "no_cache", "no_compile", "require_compiled")


@dataclass(frozen=True)
class _Dependencies:
    """What a build read that the cache key does not cover. Paths are named by `ReleaseCache._names`."""

    files: dict[str, FileRecord]
    folders: dict[str, list[str]]
    revisions: dict[str, str]


class ReleaseCache:
    def __init__(self, store: Cache, settings: Settings, language: LanguageEntry) -> None:
        self._store, self._inputs = store, {key: path.absolute() for key, path in settings.inputs.items()}
        self._written = (settings.destination.resolve(), store.root.resolve())
        self._hash = cache(lambda name: hash_file(self._locate(name)))
        distribution, (own_hash, own_reads) = language.entry_point.dist, own_code()
        with watching() as self._key_reads:
            self._key = sha256_json(
                {
                    "settings": settings.model_dump(mode="json", exclude={*INPUT_KEYS, "asset", *_NOT_IN_KEY}),
                    "source": self._source_key(settings),
                    "inputs": {
                        key: linked_inventory(path) if path.is_dir() else (path.suffix, hash_file(path))
                        for key, path in self._inputs.items()
                        if key != "source"
                    },
                    "code": [own_hash, code_hash(language.entry_point.module)],
                    "plugin": [
                        language.provider,
                        language.entry_point.value,
                        distribution and distribution.read_text("RECORD"),
                    ],
                    "versions": versions([*building_libraries(settings.parsed_backend), *OPTIONAL]),
                    "platform": [platform.system(), platform.machine(), platform.python_version()],
                }
            )
        self._key_reads.update(own_reads)
        self._plugin_folders = package_folders(language.entry_point.module)

    def restore(self, folder: Path) -> bool:
        return any(
            self._has_same_inputs(needs)
            and all(self._has_same_names(self._locate(name), names) for name, names in needs.folders.items())
            and entry.copy_to(folder)
            for entry, needs in self._entries()
        )

    def built_from_other_inputs(self, is_release: Callable[[Path], bool]) -> bool:
        """Check whether the release that `is_release` recognises is cached, but only for other settings or files."""
        if any(is_release(entry.content) and self._has_same_inputs(needs) for entry, needs in self._entries()):
            return False
        return any(is_release(entry.content) for entry in self._store.find("releases", "[!.]"))  # a glob: every key

    def store(
        self,
        folder: Path,
        read: Mapping[Path, FileRecord],
        amend: Callable[[Path], None] | None = None,
        watched: tuple[Reads, Reads] | None = None,
    ) -> None:
        """Cache a copy of the folder, which `amend` may edit. `read` is `Bundle.files`; `reads_of` gives `watched`."""

        def fill(entry: Path) -> None:
            shutil.copytree(folder, entry, copy_function=shutil.copyfile)
            if amend:
                amend(entry)

        with suppress(OSError):
            if needs := self._dependencies(read, *watched or (Reads(), Reads())):
                self._store.put("releases", self._entry_name(needs), fill, {"read": needs})

    def _dependencies(self, read: Mapping[Path, FileRecord], of_source: Reads, own: Reads) -> _Dependencies | None:
        """Return None if a later build could not detect that the release is stale."""
        files = {name: record for path, record in read.items() for name in self._names(path.absolute())}
        if "source" in self._inputs and not any(name.startswith("source:") for name in files):
            return None
        folders: dict[str, list[str]] = {}
        for reads, names_of in ((of_source, self._names), (own, lambda path: [f":{path}"])):
            for path in reads.files.keys() - self._key_reads.files.keys():
                files |= {name: hash_file(path) for name in names_of(path) if name not in files}
            for path, names in reads.folders.items():
                if not is_hub_file(path) and not any(map(path.is_relative_to, self._plugin_folders)):
                    folders |= dict.fromkeys(names_of(path), names)
        # Check for changes after hashing, so that each hash is of the bytes that the build read.
        everything = Reads()
        for reads in (self._key_reads, of_source, own):
            everything.update(reads)
        if everything.changed():
            return None
        revisions = revisions_behind(everything.files, everything.revisions)
        unkeyed = {hub: commit for hub, commit in revisions.items() if hub not in self._key_reads.revisions}
        return _Dependencies(dict(sorted(files.items())), dict(sorted(folders.items())), unkeyed)

    def _entries(self) -> Iterator[tuple[Entry, _Dependencies]]:
        for entry in self._store.find("releases", self._key):
            with suppress(InputError):
                needs = parse_record(_Dependencies, entry.notes.get("read"), entry.folder)
                if entry.folder.name == self._entry_name(needs):  # a mismatch means that its dependency list is damaged
                    yield entry, needs

    def _entry_name(self, needs: _Dependencies) -> str:
        return f"{self._key}-{sha256_json(needs)[:16]}"

    def _has_same_inputs(self, needs: _Dependencies) -> bool:
        with suppress(OSError, InputError):
            return all(self._hash(name) == record for name, record in needs.files.items()) and all(
                resolve_revision(hub) == commit for hub, commit in needs.revisions.items()
            )
        return False

    def _has_same_names(self, folder: Path, before: Sequence[str]) -> bool:
        """Compare a folder's listing. A removed subfolder is ignored: any file read from it fails its own check."""
        now = set(names_in(folder))
        return all(name.endswith("/") for name in set(before) - now) and all(
            self._is_output(folder / name) for name in now.difference(before)
        )

    @unwatched()
    def _is_output(self, path: Path, depth: int = 1) -> bool:
        """Recognise a folder of releases or of the cache. Writing one beside a checkpoint must not cause a miss."""
        if not path.is_dir():
            return False
        if path.suffix == FAILED_SUFFIX or any(place.is_relative_to(path.resolve()) for place in self._written):
            return True
        if format_of(path) == RELEASE_FORMAT:
            return True
        return depth > 0 and all(self._is_output(path / name, depth - 1) for name in names_in(path))

    def _source_key(self, settings: Settings) -> object:
        """Return what decides which files are read: a hub model's commit, or a folder's listing."""
        source = settings.parsed_source
        if source.hub is not None:
            return resolve_revision(source.hub)
        if source.path and source.path.is_dir():
            # A bundle may lie one folder down, and an extra file in it is refused.
            return {
                path.name: list_files(path) if os.path.isfile(path / MANIFEST) else []  # noqa: PTH113 (never raises)
                for path in map(source.path.joinpath, names_in(source.path))
                if not self._is_output(path)
            }
        return "file" if source.path else "starter"

    def _names(self, path: Path) -> list[str]:
        """Name a path relative to each input that it is beside or below, so that the inputs may move.

        It gets a name for each such input, since any of them may have led the reader to it.
        """
        if path.is_file() and (own := [key for key, given in self._inputs.items() if path in (given, given.resolve())]):
            return [f"{key}:" for key in own]
        names = []
        for key in ("source", "tokenizer", "reference", "cases"):
            if (place := self._inputs.get(key)) is not None:
                near = place if place.is_dir() else place.parent
                # A plugin may have followed a link such as `latest`.
                names += [f"{key}:{path.relative_to(at)}" for at in {near, near.resolve()} if path.is_relative_to(at)]
        return names or [f":{path}"]

    def _locate(self, name: str) -> Path:
        key, _, relative = name.partition(":")
        given = self._inputs.get(key, Path("/"))
        return (given if given.is_dir() or not relative else given.parent) / relative
