"""The words that one user added, picked or blocked. UserWords.swift reads and writes the same file."""

import os
import tempfile
import threading
import unicodedata
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from vpack.errors import InputError
from vpack.io.records import parse_record, require_format
from vpack.io.text import json_bytes, read_json
from vpack.messages import shortened

FORMAT, VERSION = "vpack_user_words", 1
MAX_WORDS, MAX_CHARACTERS = 50_000, 64
_FULL = f"a user may have {MAX_WORDS:,} words at most; forget some, or build them in with --lexicon or --block"


@dataclass(frozen=True)
class UserWord:
    text: str
    reading: str = ""
    picks: int = 0
    added: bool = False
    """Whether it was added by name, and not only picked."""


class Changes(NamedTuple):
    revision: int
    words: list[UserWord]
    readings: list[UserWord]
    """The same words, once for each of their readings."""
    blocked: list[str] | None
    """If given, these are all the words, in place of any earlier ones."""


@dataclass(frozen=True)
class _Stored:
    format: str
    format_version: int
    words: tuple[UserWord, ...]
    blocked: tuple[str, ...]


class UserWords:
    """Any thread may change it, and completers follow at once. Letter case and a curly apostrophe do not count."""

    def __init__(self) -> None:
        self._words: dict[str, dict[str, UserWord]] = {}  # by their small letters, and then by reading
        self._blocked: dict[str, str] = {}
        self._lock, self._saving = threading.Lock(), threading.Lock()
        self._revision, self._gains = 0, deque[str](maxlen=256)

    def add(self, word: str, reading: str = "") -> None:
        """Suggest the word, spelled so, even if it was blocked. `reading` is its kana or pinyin."""
        self._gain(UserWord(_checked(word), reading and _checked(reading), added=True))

    def learn(self, word: str, reading: str = "") -> None:
        """Count one pick of the word. What cannot be a word, such as a long paste, is passed over."""
        if _is_storable(word) and (not reading or _is_storable(reading)):
            self._gain(UserWord(_checked(word), reading and _checked(reading), picks=1))

    def block(self, word: str) -> None:
        """Never suggest the word."""
        word = _checked(word)
        with self._lock:
            if len(self._blocked) >= MAX_WORDS:
                raise InputError(_FULL)
            self._drop(_lower(word))
            self._blocked[_lower(word)] = word

    def forget(self, word: str) -> None:
        """Undo all that was added, learned or blocked of the word."""
        with self._lock:
            self._drop(_lower(unicodedata.normalize("NFC", word.strip())))

    def __iter__(self) -> Iterator[str]:
        """List the added and the learned words."""
        return iter(dict.fromkeys(word.text for word in self._stored().words))

    @property
    def blocked(self) -> tuple[str, ...]:
        return self._stored().blocked

    @classmethod
    def load(cls, path: Path | str) -> "UserWords":
        """Read what `save` wrote. With no file yet, there are no words."""
        loaded, path = cls(), Path(path)
        if not path.exists():
            return loaded
        require_format(document := read_json(path), FORMAT, VERSION, path)
        stored = parse_record(_Stored, document, path)
        texts = (*(word.text for word in stored.words), *stored.blocked)
        if not all(map(_is_storable, texts)) or any(word.picks < 0 for word in stored.words):
            raise InputError(f"{path}: has a word that is empty or too long, or negative picks; restore the file")
        for word in stored.words:
            loaded._words.setdefault(_lower(word.text), {})[word.reading] = word
        loaded._blocked = {_lower(word): word for word in stored.blocked}
        return loaded

    def save(self, path: Path | str) -> None:
        """Replace the file in one step, so that a kill leaves the earlier one. Only its owner may read it."""
        path = Path(path).resolve()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with self._saving, tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as folder:
                with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
                    file.write(json_bytes(self._stored()))
                    file.flush()
                    os.fsync(file.fileno())
                Path(file.name).replace(path)
        except OSError as error:
            raise InputError(f"{path}: not written: {error.strerror}; check the permissions and free space") from error

    def changes(self, since: int | None) -> Changes:
        """Give what changed since a revision, so that a completer need not read all the words after each pick."""
        with self._lock:
            if since is not None and (behind := self._revision - since) <= len(self._gains):
                words, blocked = [self._words[lower] for lower in islice(reversed(self._gains), behind)], None
            else:
                words, blocked = list(self._words.values()), list(self._blocked.values())
            readings = [word for each in words for word in each.values()]
            return Changes(self._revision, list(map(_merged, words)), readings, blocked)

    def _gain(self, new: UserWord) -> None:
        with self._lock:
            if (lower := _lower(new.text)) in self._blocked:
                if not new.added:
                    return
                self._drop(lower)
            if lower not in self._words and not self._make_room():
                if new.added:
                    raise InputError(_FULL)
                return
            readings = self._words.setdefault(lower, {})
            before = _merged(readings) if readings else None
            old = readings.get(new.reading) or replace(new, picks=0)
            # A picked word may owe its capital to the start of a sentence.
            text = new.text if new.added or (new.text == new.text.lower() and not old.added) else old.text
            readings[new.reading] = UserWord(text, new.reading, old.picks + new.picks, old.added or new.added)
            self._revision += 1
            self._gains.append(lower)
            if before and ((after := _merged(readings)).text, after.added) != (before.text, before.added):
                self._gains.clear()  # a trie cannot unlearn a spelling

    def _make_room(self) -> bool:
        """At the limit, forget a tenth of the words: of those that were only picked, the least often."""
        if len(self._words) >= MAX_WORDS:
            words = map(_merged, self._words.values())
            for _, text in sorted((word.picks, word.text) for word in words if not word.added)[: MAX_WORDS // 10]:
                self._drop(_lower(text))
        return len(self._words) < MAX_WORDS

    def _drop(self, lower: str) -> None:
        self._words.pop(lower, None)
        self._blocked.pop(lower, None)
        self._revision += 1
        self._gains.clear()

    def _stored(self) -> _Stored:
        with self._lock:
            words = tuple(word for _, readings in sorted(self._words.items()) for _, word in sorted(readings.items()))
            return _Stored(FORMAT, VERSION, words, tuple(sorted(self._blocked.values())))


def _lower(word: str) -> str:
    return word.lower().replace("’", "'")


def _merged(readings: Mapping[str, UserWord]) -> UserWord:
    first = min(readings.values(), key=lambda word: (not word.added, word.reading))
    return UserWord(first.text, "", sum(word.picks for word in readings.values()), first.added)


def _is_storable(text: str) -> bool:
    return 0 < len(text.strip()) <= MAX_CHARACTERS and not any(
        unicodedata.category(each) in ("Cc", "Cs") for each in text.strip()
    )


def _checked(text: str) -> str:
    if not _is_storable(text):
        raise InputError(f"{shortened(text)!r} cannot be a word; give one line of 1 to {MAX_CHARACTERS} characters")
    return unicodedata.normalize("NFC", text.strip())
