"""Typos fixed, right words kept, and the time for a word, beside SymSpell.

python benchmarks/typos.py RELEASE CASES...

CASES are those of `vpack evaluate`, with `typed`. SymSpell (`pip install editdistpy`) has its own English list, and
looks two edits away. It keeps a listed word, and otherwise takes the nearest, by its bigrams and then its counts.
Both get the same cases in turn, on one core. vpack's time is for a cold cache, and includes the model's calls.
"""

import argparse
import time
from collections import Counter
from importlib.resources import files
from pathlib import Path

from symspellpy import SymSpell, Verbosity
from threadpoolctl import threadpool_limits

import vpack
from vpack.cases.read import read_cases


class SymSpellWithBigrams:
    def __init__(self) -> None:
        self.speller, data = SymSpell(max_dictionary_edit_distance=2), files("symspellpy")
        self.speller.load_dictionary(str(data / "frequency_dictionary_en_82_765.txt"), 0, 1)
        self.speller.load_bigram_dictionary(str(data / "frequency_bigramdictionary_en_243_342.txt"), 0, 2)

    def __call__(self, context: str, typed: str) -> str:
        before = "".join(context.lower().split()[-1:])
        found = self.speller.lookup(typed.lower(), Verbosity.CLOSEST, include_unknown=True)
        return max(found, key=lambda each: (self.speller.bigrams.get(f"{before} {each.term}", 0), each.count)).term


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("release", type=Path)
    parser.add_argument("cases", type=Path, nargs="+")
    arguments = parser.parse_args()
    completer = vpack.Release.open(arguments.release).completer()
    rivals = {
        "vpack": lambda context, typed: completer.complete(context + typed).correction or typed,
        "SymSpell": SymSpellWithBigrams(),
    }
    print(f"{'':<34}{'typos':>7}{'fixed':>8}{'right':>7}{'kept':>8}{'ms':>8}")
    for path in arguments.cases:
        sums = {name: Counter() for name in rivals}
        for case in read_cases(path):
            answers, typed = {answer.lower() for answer in case.answers}, case.typed or ""
            kind = "right" if typed.lower() in answers else "typos"
            for name, correct in rivals.items():
                start, committed = time.perf_counter(), correct(case.context, typed)
                seconds = time.perf_counter() - start
                sums[name].update({kind: 1, f"{kind} ok": committed.lower() in answers, "seconds": seconds})
        for name, own in sums.items():
            shares = (f"{own[kind]:>7}{own[f'{kind} ok'] / max(own[kind], 1):>8.1%}" for kind in ("typos", "right"))
            mean = 1e3 * own["seconds"] / (own["typos"] + own["right"])
            print(f"{path.name:<24}{name:<10}{''.join(shares)}{mean:>8.2f}")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
