"""A model's files, on the hub or in a folder, with a message of its own for each way that fetching fails."""

import errno
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from vpack.errors import InputError, first_line
from vpack.io.hashes import is_ignored_file
from vpack.types import HUB_PREFIX

Answer = TypeVar("Answer")

CONFIG, ADAPTER_CONFIG = "config.json", "adapter_config.json"
TIMEOUT_SECONDS = 10
RETRY_SECONDS = (0.5, 2.0)
_offline_warnings: ContextVar[list[str]] = ContextVar("offline_warnings")
_NAME = re.compile(r"(?P<repository>(?:\w[\w.-]*/)?\w[\w.-]*)(?:@(?P<revision>\w[\w./-]*))?", re.ASCII)
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS, errno.EIO)
_DISK_FAULT = re.compile("|".join(map(os.strerror, _DISK_ERRORS)))
_COMMIT = re.compile("[0-9a-f]{40}")


@dataclass(frozen=True)
class Checkpoint:
    """The files of one model. `fetch` gives the path of one of `names`, downloading it first if need be."""

    origin: str
    """How messages name the model."""
    names: frozenset[str]
    fetch: Callable[[str], Path]
    repository: str | None = None
    revision: str | None = None

    def label(self, name: str) -> str:
        return f"{self.origin}/{name}"


class _UnreachableError(InputError):
    """The hub could not be reached, so the local cache may be used instead."""

    def __init__(self, origin: str, cause: str, is_busy: bool = False) -> None:
        super().__init__(
            f"{origin}: cannot reach Hugging Face ({cause}), and the model is not in the local cache; "
            "try again online, or give --source a folder that holds the model"
        )
        self.cause, self.is_busy = cause, is_busy


@contextmanager
def collecting_offline_warnings() -> Iterator[list[str]]:
    """Collect a warning for each branch or tag that was resolved from the local cache, as the hub was unreachable."""
    token = _offline_warnings.set(notes := list[str]())
    try:
        yield notes
    finally:
        _offline_warnings.reset(token)


def lone_adapter(origin: object) -> InputError:
    return InputError(
        f"{origin}: holds an adapter without its base model; put the files of both into one folder "
        f"({ADAPTER_CONFIG} names the base), and vpack merges them"
    )


def open_folder(folder: Path) -> Checkpoint:
    return Checkpoint(str(folder), _names_in(folder), folder.joinpath)


def open_hub(hub: str) -> Checkpoint:
    """Open the model `ORG/NAME[@revision]`, pinned to one commit. Nothing but its config is downloaded yet."""
    repository, commit = _split(resolve_revision(hub))
    try:
        names, offline = _list_remote(repository, commit)[1], None
    except _UnreachableError as error:
        names, offline = _names_in(_cached_folder(repository, commit, error)), error

    def fetch(name: str) -> Path:
        if offline is not None:
            return _cached_folder(repository, commit, offline) / name
        return _download(repository, commit, name)

    origin = HUB_PREFIX + repository + (" (the cached copy, as the hub is out of reach)" if offline else "")
    return Checkpoint(origin, names, fetch, repository, commit)


def resolve_revision(hub: str) -> str:
    """Resolve `ORG/NAME[@revision]` to `ORG/NAME@<commit>`, on the hub or, when offline, in its local cache."""
    repository, revision = _split(hub)
    if _COMMIT.fullmatch(revision):
        return f"{repository}@{revision}"
    try:
        # Asked first because it fails at once without a network, where a download would keep retrying.
        commit, _ = _list_remote(repository, revision)
        # Downloading by the revision's name is what records its commit in the cache, for offline use.
        # If the hub fails just then, its client gives an older commit's file without a word.
        downloaded = _download(repository, revision, CONFIG).parent.name
        return f"{repository}@{commit or downloaded}"
    except _UnreachableError as error:
        folder = _cached_folder(repository, revision, error)
        note = (
            f"Warning: Hugging Face is out of reach ({error.cause}), so the cached commit {folder.name[:8]} stands in "
            f"for {repository}@{revision}, which may have moved on."
        )
        if note not in (notes := _offline_warnings.get([])):
            notes.append(note)
    return f"{repository}@{folder.name}"


def _split(hub: str) -> tuple[str, str]:
    if not (match := _NAME.fullmatch(hub.strip())) or ".." in hub:
        raise InputError(f"{HUB_PREFIX}{hub}: not a model's name; write hf:ORG/NAME or hf:ORG/NAME@revision")
    return match["repository"], match["revision"] or "main"


def _names_in(folder: Path) -> frozenset[str]:
    return frozenset(path.name for path in folder.iterdir() if path.is_file() and not is_ignored_file(path.name))


def _cached_folder(repository: str, revision: str, otherwise: InputError) -> Path:
    from huggingface_hub import try_to_load_from_cache

    if not isinstance(path := try_to_load_from_cache(repository, CONFIG, revision=revision), str):
        raise otherwise
    return Path(path).parent


def _list_remote(repository: str, revision: str) -> tuple[str | None, frozenset[str]]:
    """Give the revision's commit, and the names of its files."""
    from huggingface_hub import HfApi

    ask = partial(HfApi().model_info, repository, revision=revision, timeout=TIMEOUT_SECONDS)
    listing = _retried(ask, repository, revision, CONFIG)
    names = frozenset(file.rfilename for file in listing.siblings or ())
    if CONFIG not in names and ADAPTER_CONFIG in names:
        raise lone_adapter(HUB_PREFIX + repository)
    if CONFIG not in names:
        raise InputError(f"{HUB_PREFIX}{repository}: has no {CONFIG}; name a model in transformers' format")
    return listing.sha, names


def _download(repository: str, revision: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(_retried(lambda: hf_hub_download(repository, name, revision=revision), repository, revision, name))


def _retried(ask: Callable[[], Answer], repository: str, revision: str, name: str) -> Answer:
    """Ask again while the hub says that it is busy or broken, or a download breaks off."""
    waits = iter(RETRY_SECONDS)
    while True:
        try:
            with _translate_errors(repository, revision, name):
                return ask()
        except _UnreachableError as error:
            if not error.is_busy or (seconds := next(waits, None)) is None:
                raise
            time.sleep(seconds)


@contextmanager
def _translate_errors(repository: str, revision: str, name: str) -> Iterator[None]:
    from huggingface_hub import errors

    origin = HUB_PREFIX + repository
    try:
        yield
    except errors.GatedRepoError:
        raise InputError(
            f"{origin}: the model is gated; accept its terms on its Hugging Face page, then run `hf auth login`"
        ) from None
    except errors.RepositoryNotFoundError:
        raise InputError(
            f"{origin}: Hugging Face has no such model; check the name, or run `hf auth login` if it is private"
        ) from None
    except errors.RevisionNotFoundError:
        raise InputError(f"{origin}: has no revision {revision!r}; give a branch, a tag or a commit") from None
    except errors.RemoteEntryNotFoundError:
        raise InputError(f"{origin}: {name} is missing on the hub; try another revision") from None
    except errors.HFValidationError as error:
        raise InputError(f"{origin}: not a model's name ({error}); write hf:ORG/NAME") from None
    except errors.HfHubHTTPError as error:
        if (status := error.response.status_code) >= 500 or status == 429:
            raise _UnreachableError(origin, f"it answers HTTP {status}", is_busy=True) from error
        raise InputError(
            f"{origin}: the hub refuses this model (HTTP {status}); check the name and your access to it"
        ) from error
    except errors.OfflineModeIsEnabled as error:
        raise _UnreachableError(origin, "HF_HUB_OFFLINE is set") from error
    # `HTTPError` is the base class of whichever HTTP library the installed client uses.
    except (errors.LocalEntryNotFoundError, errors.HTTPError) as error:  # type: ignore[attr-defined]
        answer = getattr(error.__cause__, "response", None)
        cause = "no network connection" if answer is None else f"it answers HTTP {answer.status_code}"
        raise _UnreachableError(origin, cause, is_busy=answer is not None) from error
    # hf_xet, which downloads large files, raises built-in classes, and names a fault of the disk only in the text.
    except (OSError, RuntimeError, errors.XetDownloadError) as error:
        if getattr(error, "filename", None) or _DISK_FAULT.search(str(error)):
            raise InputError(
                f"{origin}: {name} could not be saved ({first_line(error)}); "
                "free some space, or move the cache with HF_HOME"
            ) from error
        cause = f"the download of {name} broke off: {first_line(error) or type(error).__name__}"
        raise _UnreachableError(origin, cause, is_busy=True) from error
