"""Conversion beside Mozc for Japanese and libime for Chinese: accuracy, and the time for a whole reading.

The rivals get no context, and learn nothing from one case for the next. Mozc gives its best text alone, and its time
is that of the conversion key. vpack's time is Python's, with the model on the portable runtime and on one thread, so
it says nothing of a phone. conversion_keys.py measures a key in Swift. On Debian, the rivals need:

apt install mozc-server emacs-mozc-bin g++ pkg-config libimepinyin-dev libime-data-language-model \
    libfcitx5utils-dev libboost-iostreams-dev

python benchmarks/conversion.py CASES RELEASE...     (releases of one language)
"""

import argparse
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from statistics import fmean

import psutil
from threadpoolctl import threadpool_limits

import vpack
from vpack.cases.metrics import case_metrics
from vpack_ja_v2.kana_index import HIRAGANA, KATAKANA

Convert = Callable[[vpack.Case], tuple[list[str], float]]
"""Gives the best texts, and the seconds that they took."""


@contextmanager
def dialogue(
    command: list[object], greets: bool = False, **options: object
) -> Iterator[Callable[[str], tuple[str, float]]]:
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **options) as process:
        if greets:
            process.stdout.readline()

        def ask(line: str) -> tuple[str, float]:
            start = time.perf_counter()
            print(line, file=process.stdin, flush=True)
            return process.stdout.readline(), time.perf_counter() - start

        yield ask


@contextmanager
def mozc(scratch: Path) -> Iterator[Convert]:
    scratch.chmod(0o777)
    user = "nobody" if os.geteuid() == 0 else None  # Mozc refuses to run as root
    own = {"HOME": str(scratch), "XDG_CONFIG_HOME": str(scratch), "PATH": os.defpath}
    with dialogue(
        ["mozc_emacs_helper", "--suppress_stderr"], True, env=own, user=user, group=user and "nogroup"
    ) as ask:
        ask("(0 CreateSession)")

        def convert(case: vpack.Case) -> tuple[list[str], float]:
            for kana in case.reading.translate(str.maketrans(KATAKANA, HIRAGANA)):
                ask(f'(0 SendKey 1 97 "{kana}")')
            answer, seconds = ask("(0 SendKey 1 space)")
            ask("(0 SendKey 1 escape)")
            ask("(0 SendKey 1 escape)")
            preedit = answer.partition("(preedit")[2].partition("(candidates")[0].partition("(status")[0]
            return ["".join(re.findall(r'\(value \. "(.*?)"\)', preedit))], seconds

        yield convert
    for server in psutil.process_iter():  # the helper leaves its server running
        with suppress(psutil.Error):
            if server.name() == "mozc_server" and server.environ().get("HOME") == str(scratch):
                server.kill()


@contextmanager
def libime(scratch: Path) -> Iterator[Convert]:
    flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", "Fcitx5Utils"], text=True).split()
    flags += ["-I/usr/include/LibIME", "-lIMEPinyin", "-lIMECore", "-std=c++17", "-O2"]
    subprocess.run(["g++", Path(__file__).with_name("libime.cpp"), "-o", scratch / "libime", *flags], check=True)
    with dialogue([scratch / "libime"]) as ask:

        def convert(case: vpack.Case) -> tuple[list[str], float]:
            answer, seconds = ask(case.reading)
            return answer.split(), seconds

        yield convert


def with_vpack(converter: vpack.Converter, case: vpack.Case) -> tuple[list[str], float]:
    start = time.perf_counter()
    found = converter.convert(case.reading, case.context, count=8)
    return [each.text for each in found if not each.rest], time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", type=Path)
    parser.add_argument("releases", nargs="+", type=vpack.Release.open)
    arguments = parser.parse_args()
    language = arguments.releases[0].manifest.language
    cases, rival = list(vpack.load_language(language).load_cases(arguments.cases)), {"ja": mozc, "zh": libime}[language]
    with tempfile.TemporaryDirectory() as scratch, rival(Path(scratch)) as convert, threadpool_limits(1):
        converters: dict[str, Convert] = {rival.__name__: convert}
        for release in arguments.releases:
            for name, weights in (("dictionary alone", vpack.ConversionWeights()), ("with the model", None)):
                converters[f"{release.root.name}, {name}"] = partial(with_vpack, release.converter(weights=weights))
        for each in converters.values():
            each(cases[-1])  # loads it
        results = [[each(case) for each in converters.values()] for case in cases]
    print(f"{len(cases)} cases{'top-1':>32}   top-5     CER        ms   ratio")
    times = [fmean(seconds for _, seconds in column) for column in zip(*results, strict=True)]
    for name, seconds, column in zip(converters, times, zip(*results, strict=True), strict=True):
        metrics = [case_metrics(texts, case.answers) for (texts, _), case in zip(column, cases, strict=True)]
        shares = "".join(f"{fmean(each[key] for each in metrics):8.1%}" for key in ("top1", "top5", "cer"))
        print(f"{name:<33}{shares}{1e3 * seconds:10.1f}{seconds / times[0]:8.1f}")


if __name__ == "__main__":
    main()
