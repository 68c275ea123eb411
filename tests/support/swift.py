"""Run Swift as an app's developer would, and hold what the library gives to what Python gives."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

from support.mac import NO_MAC
from vpack.clients.swift.contents import RELEASES, ServedRelease
from vpack.clients.swift.fixtures import PythonAnswers
from vpack.graphs.checks.tolerance import ATOL, RTOL

HARD = (
    *("が", "か\u3099", "ﾊﾟ", "ｶﾞｷﾞ", "ｱｲｳ", "ー", "㍿", "①", "ﬁ", "ª", "Ａｂ", "，", "。", "今天", "𠮷", "\uf900"),
    *("e\u0301", "\u0323\u0302", "\u0301", "\u0345", "\u0334", "é", "Å", "\u212b", "İ", "ΟΣ", "ß", "ſ", "ǅ", "\u0344"),
    *("한", "\u1112\u1161\u11ab", "ㅎ", "น้ำ", "क्षि", "\u0958", "ا\u0653", "\u0600"),
    *("👩\u200d👩\u200d👧", "🇯🇵", "☺\ufe0f", "👍🏽", "1\ufe0f\u20e3", "™", "\u200d", "\u200b", "\u00ad"),
    *("\ufeff", "\r\n", "\r", "\n", "\n\n", "\0", "\x01", "\x1c", "\x7f", "\x85", "\t", "\ufffd", "\uffff"),
    *(" ", "  ", "     ", "\u3000", "\u00a0", "\u2028", "\u180e", "▁", "▁▁", "Ġ", "##", "<0x41>"),
    *("'s", "'S", "’t", "'ll", "'RE", "'", "12345", "٣", "½", "a_b", "...", "?!", "-", "/", "x" * 101),
)


def environment(home):
    """The stand-in for Core ML finds this vpack, and what a test compiles stays out of the user's caches."""
    folders = [str(Path(sys.executable).parent), *os.environ["PATH"].split(os.pathsep)]
    path = os.pathsep.join(folder for folder in folders if folder != str(NO_MAC))  # Swift on a Mac needs xcrun
    return os.environ | {"PATH": path, "XDG_CACHE_HOME": str(home)}


def swift(command, package, *arguments, home):
    """All builds with one `home` compile Foundation's modules once."""
    shared = ("-Xswiftc", "-module-cache-path", "-Xswiftc", str(home / "modules"))
    line = ["swift", command, "--package-path", str(package), "-debug-info-format", "none", *shared, *arguments]
    return subprocess.run(line, env=environment(home), capture_output=True, text=True)


def model_folder(package, name):
    return Path(package, RELEASES, name)


def points(text):
    return list(map(ord, text))


class Driver:
    """The program in tests/clients/app, which has been built."""

    def __init__(self, app, home):
        self.home = home
        line = ["swift", "run", "--package-path", str(app), "--skip-build", "-c", "release", "Driver"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen(line, env=environment(home), text=True, **pipes)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.communicate()

    def do(self, action, target=None, request=None, texts=None, **others):
        command = {
            "action": action,
            **others,
            "target": target and str(target),
            "request": request and request.to_json(),
        }
        print(json.dumps(command | {"texts": texts and list(map(points, texts))}), file=self._process.stdin, flush=True)
        reply = self._process.stdout.readline()
        assert reply, f"the library trapped on {request or action}"
        return json.loads(reply)

    def ask(self, model, request):
        return self.do("request", model, request)


def python_answers(folder):
    served = ServedRelease.open("any", Path(folder))
    return PythonAnswers(served.release, *served.estimator.graphs)


def assert_same(found, expected, request):
    """The same refusal, or the same texts in the same order, with scores under the strict rule."""
    assert found.get("refusal") == expected.get("refusal"), (request, found)
    ours, theirs = found.get("results", []), expected.get("results", [])
    assert len(ours) == len(theirs), request
    for place, (own, in_its_place) in enumerate(zip(ours, theirs, strict=True)):
        # Texts whose scores differ by rounding alone may change places.
        same_text = next((each for each in (in_its_place, *theirs) if each["text"] == own["text"]), None)
        assert same_text, (request, place)
        wanted = {key: _strictly(value) for key, value in same_text.items()}
        assert {key: own.get(key) for key in wanted} == wanted, request
        key = next((key for key in ("score", "reading", "plain") if own.get(key) is not None), "text")
        assert own[key] == pytest.approx(in_its_place[key], abs=1e-4), (request, place)


def _strictly(value):
    return pytest.approx(value, abs=ATOL + RTOL * abs(value), rel=0) if isinstance(value, float) else value


def hard_strings(count, passages, extra=(), seed=0):
    """Mix ordinary text, hard cases, and characters from anywhere in Unicode."""
    rng, text = random.Random(seed), "\n".join(passages)

    def part():
        if (kind := rng.random()) < 0.35:
            return text[(start := rng.randrange(len(text))) : start + rng.randint(1, 12)]
        if kind < 0.85:
            return rng.choice(extra if extra and kind < 0.45 else HARD)
        code = rng.randrange(rng.choice([0x80, 0x800, 0x3400, 0x10000, 0x20000, 0x110000]))
        return "" if 0xD800 <= code < 0xE000 else chr(code)

    return ["".join(part() for _ in range(rng.randint(1, 8))) for _ in range(count)]


def typing(passages, count, seed=0, hard=0.04):
    """Yield the text before the cursor, and what would come next, as someone types, deletes and starts again."""
    rng, source, text, at = random.Random(seed), " ".join(passages), "", 0
    for _ in range(count):
        if (kind := rng.random()) < 0.05:
            text, at = "", rng.randrange(len(source) // 2)
        elif kind < 0.05 + hard:
            text += rng.choice(HARD)
        elif kind < 0.3:
            text, at = text[:-1], max(at - 1, 0)
        else:
            step = rng.choice([1, 1, 1, 2, 6])
            text, at = text + source[at : at + step], (at + step) % len(source)
        yield text, source[at : at + 40]
