"""`vpack choose` with and without its prefix cache: ten questions on one state of 300 tokens.

python benchmarks/choose.py RELEASE [--graph NAME] [--rounds 2]

RELEASE is a build of a chat model with a context of 512, such as HuggingFaceTB/SmolLM2-135M-Instruct.
"""

import argparse
import statistics
import time
from itertools import count
from pathlib import Path

import numpy as np

from vpack import Choice, Release, Tokenizer
from vpack.inference.choose import Chooser, Option, Question

STATE_TOKENS, QUESTIONS = 300, 10
COLOURS = ("red", "green", "blue", "yellow")


def make_questions(tokenizer: Tokenizer) -> list[Question]:
    state, numbers = "", count(1)
    while len(ids := tokenizer.encode(state)) < STATE_TOKENS:
        number = next(numbers)
        state += f"Parcel {number} is {COLOURS[number * 7 % 4]} and weighs {number * 3 % 11 + 1} kilograms. "
    state = tokenizer.decode(ids[:STATE_TOKENS])
    options = tuple(Option(colour, colour.capitalize()) for colour in COLOURS)
    return [Question(at, state, f"What colour is parcel {at}?", options) for at in range(1, QUESTIONS + 1)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("release", type=Path)
    parser.add_argument("--graph")
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()
    release = Release.open(arguments.release)
    questions, engine = make_questions(release.tokenizer), release.generator(arguments.graph).engine
    Chooser(engine, release.tokenizer).choose(questions[0])  # decodes the weights, which neither side should pay for

    walls: dict[bool, list[float]] = {True: [], False: []}
    processors: dict[bool, list[float]] = {True: [], False: []}
    choices: dict[bool, list[Choice]] = {}
    tokens = {}
    for _ in range(arguments.rounds):  # the two take turns, so that a busy moment slows them alike
        for cache in walls:
            chooser, before = Chooser(engine, release.tokenizer, cache), engine.tokens_computed
            wall, processor = time.perf_counter(), time.process_time()
            choices[cache] = [chooser.choose(question) for question in questions]
            walls[cache].append(time.perf_counter() - wall)
            processors[cache].append(time.process_time() - processor)
            tokens[cache] = engine.tokens_computed - before

    first = choices[True][0]
    print(f"{release.manifest.model_version}, {first.graph} graph, {first.runtime} runtime")
    print(f"{QUESTIONS} prompts of about {first.input_tokens} tokens, {first.prefix_tokens} of them shared\n")
    print(f"{'':<14}{'no cache':>10}{'cache':>10}{'ratio':>8}")
    for name, samples in (("seconds", walls), ("CPU seconds", processors)):
        without, cached = statistics.median(samples[False]), statistics.median(samples[True])
        print(f"{name:<14}{without:>10.2f}{cached:>10.2f}{without / cached:>7.1f}x")
    print(f"{'tokens read':<14}{tokens[False]:>10}{tokens[True]:>10}{tokens[False] / tokens[True]:>7.1f}x")
    gap = np.abs(np.subtract(*([choice.probabilities for choice in side] for side in choices.values()))).max()
    print(f"\nlargest difference between the two sides' probabilities: {gap:.1e}")


if __name__ == "__main__":
    main()
