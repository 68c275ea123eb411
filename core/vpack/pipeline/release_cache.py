"""Whole releases in the cache, found again without loading the model, torch or coremltools.

Which files a source consists of is only known once it has been loaded. So the key covers all else, and each
entry lists the files that were read: it is a hit if they still have the same hashes, wherever they are now.
"""

import os
import platform
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from vpack.config.settings import INPUT_KEYS, Settings
from vpack.errors import InputError
from vpack.files.folders import MANIFEST
from vpack.files.hashes import FileRecord, hash_file, is_litter, list_files, sha256_json
from vpack.files.records import parse_record
from vpack.pipeline.cache import Cache
from vpack.pipeline.versions import BUILDING, OPTIONAL, code_hash, versions
from vpack.plugins.discovery import LanguageEntry

# The cache holds a release as it is before compiling, wherever it goes.
_NOT_IN_KEY = ("output", "force", "no_cache", "no_compile", "require_compiled")


class ReleaseCache:
    def __init__(self, store: Cache, settings: Settings, language: LanguageEntry) -> None:
        self._store, self._inputs = store, {key: path.absolute() for key, path in settings.inputs.items()}
        distribution = language.entry_point.dist
        self._key = sha256_json(
            {
                "settings": settings.model_dump(mode="json", exclude={*INPUT_KEYS, *_NOT_IN_KEY}),
                "source": self._source_outline(settings),
                "inputs": {
                    key: _contents(path) if path.is_dir() else (path.suffix, hash_file(path))
                    for key, path in self._inputs.items()
                    if key != "source"
                },
                "code": [code_hash("vpack"), code_hash(language.entry_point.module)],
                "plugin": [
                    language.provider,
                    language.entry_point.value,
                    distribution and distribution.read_text("RECORD"),
                ],
                "versions": versions([*BUILDING, *OPTIONAL]),
                "platform": [platform.system(), platform.machine(), platform.python_version()],
            }
        )

    def restore(self, folder: Path) -> bool:
        """Fill the folder with the cached release, if there is an intact one."""
        current = cache(lambda name: hash_file(self._locate(name)))
        for entry in self._store.find("releases", self._key):
            with suppress(OSError, InputError):
                read = parse_record(dict[str, FileRecord], entry.notes.get("read"), entry.folder)
                if entry.folder.name != self._entry_name(read):  # its list of files is damaged
                    continue
                if all(current(name) == record for name, record in read.items()) and entry.copy_to(folder):
                    return True
        return False

    def store(self, folder: Path, read: Mapping[Path, FileRecord], amend: Callable[[Path], None] | None = None) -> None:
        """Keep a copy of the folder, which `amend` may change first.

        `read` holds the bundle's files. Without one of the source's, nothing could tell that it has changed.
        """
        named = {self._name(path.absolute()): record for path, record in read.items()}

        def fill(entry: Path) -> None:
            shutil.copytree(folder, entry, copy_function=shutil.copyfile)
            if amend:
                amend(entry)

        if any(name.startswith("source:") or "source" not in self._inputs for name in named):
            self._store.put("releases", self._entry_name(named), fill, {"read": named})

    def _entry_name(self, read: Mapping[str, FileRecord]) -> str:
        return f"{self._key}-{sha256_json(read)[:16]}"

    def _source_outline(self, settings: Settings) -> object:
        """What decides which files are read: a hub model's commit, or the names in a folder."""
        source = settings.parsed_source
        if source.hub is not None:
            from vpack.sources.hugging_face import resolve_revision

            return resolve_revision(source.hub)
        if source.path and source.path.is_dir():
            output = settings.destination.resolve()  # which may lie beside a checkpoint, with its hidden stage
            visible = (path for path in source.path.iterdir() if not is_litter(path.name) and path.name[0] != ".")
            # A bundle may lie one folder down, and an extra file in it is refused.
            return {
                path.name: list_files(path) if os.path.isfile(path / MANIFEST) else []  # noqa: PTH113 (never raises)
                for path in sorted(visible)
                if not output.is_relative_to(path.resolve())
            }
        return "file" if source.path else "starter"

    def _name(self, path: Path) -> str:
        """A file by its place beside or below one of the inputs, so that these may move."""
        for key, given in self._inputs.items():
            if path in (given, given.resolve()):
                return f"{key}:"
        for key, given in self._inputs.items():
            near = given if given.is_dir() else given.parent
            for folder in (near, near.resolve()):  # a plugin may have followed a link such as `latest`
                if path.is_relative_to(folder):
                    return f"{key}:{path.relative_to(folder)}"
        return f":{path}"

    def _locate(self, name: str) -> Path:
        key, _, relative = name.partition(":")
        given = self._inputs.get(key, Path("/"))
        return (given if given.is_dir() or not relative else given.parent) / relative


def _contents(folder: Path, above: frozenset[Path] = frozenset()) -> dict[str, object]:
    """The hashes of a folder's files, through links as a reader would follow them, but never in a circle."""
    above |= {folder.resolve()}
    paths = {name: folder / name for name in list_files(folder)}
    return {
        name: hash_file(path) if path.is_file() else _contents(path, above)
        for name, path in paths.items()
        if path.is_file() or (path.is_dir() and path.resolve() not in above)
    }
