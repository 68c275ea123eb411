"""`try`: a keyboard that types into a text of its own. docs/reference/try.md lists its keys."""

import time
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import regex

from vpack.errors import InputError
from vpack.inference.completer import Completions
from vpack.inference.converter import MAX_READING, Conversions
from vpack.lexicon.user_words import UserWords
from vpack.release.folder import Release

TAB, ENTER, ESCAPE, BACKSPACE, SWITCH = "\t", "\n", "\x1b", "\x7f", "\x14"  # the last is Ctrl-T
MAX_KEYS = 10_000
_PICKS, _CLOSING = "123456789", ".,!?;:"
_OPEN_NUMBER = regex.compile(r"(?r)\d[.,:]?")  # matched backwards, from the end of the text


@dataclass(frozen=True)
class KeyboardState:
    text: str
    reading: str
    """The keys that are not converted yet."""
    suggestions: tuple[str, ...]
    correction: str | None
    """What a space would put in place of the last word."""
    calls: int
    milliseconds: float
    runtime: str


@dataclass(frozen=True)
class _LastKey:
    """What a key did that changes the meaning of the next one."""

    hid_bar: bool = False
    added_space: bool = False
    corrected: Completions | None = None


class Keyboard:
    """It asks the model only when the bar is needed, so keys that come faster than the model do not queue up."""

    def __init__(
        self, folder: Path | str, count: int | None = None, graph: str | None = None, runtime: str | None = None
    ) -> None:
        if count is not None and not 1 <= count <= len(_PICKS):
            raise InputError(f"the number of suggestions is {count}; it must be 1 to 9, as a digit picks one")
        self._release = release = Release.open(folder, runtime)
        self._count, self._words = count, UserWords()
        self._converter = release.converter(graph, user_words=self._words) if release.manifest.conversion else None
        only_converts = self._converter and not self._converter.engine.runner.gives_logits
        self._completer = None if only_converts else release.completer(graph, user_words=self._words)
        self.can_convert = self.is_converting = self._converter is not None
        self.can_correct = release.lexicon.has_words
        self._text, self._reading, self._last = "", "", _LastKey()
        self._answer: tuple[Completions | Conversions | None, float] | None = None

    @property
    def state(self) -> KeyboardState:
        found, seconds = self._ask()
        return KeyboardState(
            text=self._text,
            reading=self._reading,
            suggestions=tuple(each.text for each in found) if found else (),
            correction=found.correction if isinstance(found, Completions) else None,
            calls=0 if found is None else found.calls,
            milliseconds=1000 * seconds,
            runtime=self._release.runtime,
        )

    def press(self, key: str) -> None:
        """Take one character, or one of the control keys above. Any other control key does nothing."""
        place = 0 if key == TAB or (key == " " and self._reading) else _PICKS.find(key)
        if place >= 0 and (found := self._ask()[0]) and place < len(found):
            did = self._pick(found, place)
        elif key == BACKSPACE:
            did = self._delete()
        elif key == ESCAPE:
            did = _LastKey(hid_bar=True)
        elif key == SWITCH:
            self.is_converting = self.can_convert and not self.is_converting
            did = self._commit(self._reading)
        elif key in (ENTER, " ") and self._reading:
            did = self._commit(self._reading)
        elif key in (ENTER, " ") or (key in _CLOSING and not self.is_converting):
            did = self._end_word(key)
        elif _is_text(key):
            did = self._type(key)
        else:
            return
        self._last, self._answer = did, None

    def paste(self, pasted: str) -> None:
        """Add text in which no character picks or corrects. If it could be typed as a reading, it becomes one."""
        lines = pasted.replace(TAB, " ").splitlines(keepends=True)
        text = "".join("".join(filter(_is_text, line)) + ENTER * line.endswith(("\r", "\n")) for line in lines)
        readings, reading = self._release.lexicon.readings, self._reading + text.strip()
        fits = self.is_converting and text.strip() and len(reading) <= MAX_READING
        if fits and readings and readings.syllables.are_keys(reading):
            self._reading = reading
        else:
            self._commit(self._converted() + text)
        self._last, self._answer = _LastKey(), None

    def _ask(self) -> tuple[Completions | Conversions | None, float]:
        """Give the bar, and the seconds that it took. There is none within a number, so that its digits do not pick."""
        if self._answer is None:
            started = time.perf_counter()
            found: Completions | Conversions | None = None
            if not (self._last.hid_bar or _OPEN_NUMBER.match(self._text + self._reading)):
                if self._converter and self._reading:
                    found = self._converter.convert(self._reading, self._text, self._count or 5)
                elif self._completer:
                    found = self._completer.complete(self._text, self._count or 3)
            self._answer = found, time.perf_counter() - started
        return self._answer

    def _pick(self, found: Completions | Conversions, place: int) -> _LastKey:
        if isinstance(found, Conversions):
            picked = found[place]
            self._words.learn(picked.text, picked.reading)
            self._text, self._reading = self._text + picked.text, picked.rest
            return _LastKey()
        word = found[place]
        self._words.learn(word.text)
        space = "" if self._release.encoder.words.is_phrase(word.text) else " "
        self._text = self._text.removesuffix(found.typed) + " " * word.needs_space + word.text + space
        return _LastKey(added_space=bool(space))

    def _end_word(self, key: str) -> _LastKey:
        if self._last.added_space and key != ENTER:
            self._text = f"{self._text[:-1]}{key.strip()} "
            return _LastKey(added_space=key != " ")
        if isinstance(found := self._ask()[0], Completions) and found.correction:
            self._text = self._text.removesuffix(found.typed) + found.correction + key
            return _LastKey(corrected=found)
        return self._commit(key)

    def _type(self, key: str) -> _LastKey:
        if not self.is_converting:
            return self._commit(key)
        if len(self._reading) == MAX_READING:
            self._commit(self._converted())
        self._reading += key
        return _LastKey()

    def _delete(self) -> _LastKey:
        if found := self._last.corrected:
            self._text = self._text[:-1].removesuffix(found.correction or "") + found.typed
            self._words.learn(found.typed)
        elif self._reading:
            self._reading = _without_last(self._reading)
        else:
            self._text = _without_last(self._text)
        return _LastKey()

    def _converted(self) -> str:
        found = self._ask()[0] if self._reading else None
        return found[0].text if found else self._reading

    def _commit(self, text: str) -> _LastKey:
        self._text, self._reading = self._text + text, ""
        return _LastKey()


def try_keys(
    folder: Path | str, keys: str, count: int | None = None, *, graph: str | None = None, runtime: str | None = None
) -> KeyboardState:
    """Press each key as in `vpack try`, and give what the screen then shows."""
    if len(keys) > MAX_KEYS:
        raise InputError(f"there are over {MAX_KEYS:,} keys; to measure a long text, use `vpack evaluate --text`")
    keyboard = Keyboard(folder, count, graph, runtime)
    for key in keys:
        keyboard.press(key)
    return keyboard.state


def _is_text(character: str) -> bool:
    return unicodedata.category(character) not in ("Cc", "Cs")


def _without_last(text: str) -> str:
    """Drop one grapheme, so that an emoji or a letter with its marks goes as a whole."""
    return text and text.removesuffix(regex.findall(r"\X", text[-64:])[-1])
