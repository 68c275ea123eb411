"""Keystrokes saved by `complete`, beside a word-bigram list, on text that neither was trained on.

python benchmarks/typing_words.py RELEASE [--text FILE] [--bigrams FILE...] [--characters N] [--graph NAME]

RELEASE is a build of distilgpt2, as docs/benchmarks.md shows. The typist sees three suggestions, and one tap types a
word and its space. The default text is the English plugin's passages, which are model-written.

One bigram list is counted on each file of --bigrams, less the passages that are typed. Without any, a third of the
passages are typed and the list is counted on the rest.
"""

import argparse
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable
from heapq import nlargest
from operator import gt
from pathlib import Path

from vpack import Release
from vpack.evaluation.keystrokes import SUGGESTIONS, Typist
from vpack.io.passages import read_passages
from vpack.lexicon.words import Words

PASSAGES = Path(__file__).parents[1] / "plugins/en/vpack_en/passages.txt"


class BigramList:
    """The words that most often followed the last one, and then the commonest, of those that start as typed."""

    def __init__(self, words: Words, passages: Iterable[str]) -> None:
        self.words, self.counts, self.after = words, Counter[str](), defaultdict[str, Counter[str]](Counter)
        for text in passages:
            found = [text[span.start : span.stop] for span in words.spans(text)]
            self.counts.update(found)
            for span, word in zip(words.spans(text), found, strict=True):
                self.after[self.last(text[: span.start])][word] += 1
        self.sorted = sorted(self.counts, key=words.folded)

    def last(self, head: str) -> str:
        """The word or the mark before a word, so that the list knows where a sentence starts."""
        return self.words.folded(self.words.trailing(head := head.rstrip()) or head[-1:])

    def __call__(self, text: str) -> list[str]:
        typed, folded = self.words.trailing(text), self.words.folded
        after = self.after.get(self.last(text.removesuffix(typed)), Counter())
        low, high = (bisect_left(self.sorted, folded(typed) + end, key=folded) for end in ("", "\U0010ffff"))
        capitals = self.words.capitals  # one that was typed is meant
        fitting = (word for word in self.sorted[low:high] if not any(map(gt, capitals(typed), capitals(word))))
        return nlargest(SUGGESTIONS, fitting, key=lambda word: (after[word], self.counts[word]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("release", type=Path)
    parser.add_argument("--text", type=Path, default=PASSAGES)
    parser.add_argument("--bigrams", type=Path, nargs="+")
    parser.add_argument("--characters", type=int, default=12_000, help="type about this many at most")
    parser.add_argument("--graph")
    arguments = parser.parse_args()
    release, passages = Release.open(arguments.release), list(read_passages(arguments.text))
    every = max(1 if arguments.bigrams else 3, round(sum(map(len, passages)) / arguments.characters))
    typed = passages[::every]
    unseen = set(typed)

    completer, words = release.completer(arguments.graph), release.encoder.vocabulary.words
    calls: list[int] = []

    def suggest(text: str) -> list[str]:
        found = completer.complete(text, SUGGESTIONS)
        calls.append(found.calls)
        return [each.text for each in found]

    typists = {"model": Typist(words, suggest)}
    for path in arguments.bigrams or [arguments.text]:
        bigrams = BigramList(words, (text for text in read_passages(path) if text not in unseen))
        typists[f"bigrams of {path.name}, {bigrams.counts.total():,} words"] = Typist(words, bigrams)
    for text in typed:
        for typist in typists.values():
            typist.type(text)

    model = typists["model"]
    print(f"{release.manifest.model_version}, {completer.engine.runner.graph} graph, {release.runtime} runtime")
    print(f"{len(typed):,} passages, {model.next_words:,} words, {model.characters:,} characters\n")
    print(f"{'':<44}{'saved':>8}{'next word top-1':>17}{'top-3':>8}")
    for name, each in typists.items():
        top1, top3 = each.first_right / each.next_words, each.any_right / each.next_words
        print(f"{name:<44}{1 - each.taps / each.characters:>8.1%}{top1:>17.1%}{top3:>8.1%}")
    calls.sort()
    print(f"\ncalls for a keystroke: mean {sum(calls) / len(calls):.2f}, 95th percentile ", end="")
    print(f"{calls[len(calls) * 95 // 100]}, most {calls[-1]}")
    print(f"tokens read for a keystroke: {completer.stats.tokens_computed / len(calls):.1f}")


if __name__ == "__main__":
    main()
