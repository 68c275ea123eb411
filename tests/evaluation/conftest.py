import json
import random

import pytest

from support import tiny


@pytest.fixture(scope="session")
def rows():
    """More cases than one run of the prefix cache holds, with contexts that extend each other."""
    rng, made = random.Random(0), []
    for sentence in tiny.sentences(18, seed=9):
        words = sentence.rstrip(".").split()
        for at in range(len(words)):
            pool = [" " * bool(at) + word for word in rng.sample(tiny.WORDS, 7)]
            made.append({"context": " ".join(words[:at]), "candidates": pool, "answer": rng.choice(pool)})
    return made


@pytest.fixture
def write_cases(tmp_path):
    def write(rows, name="cases.jsonl"):
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return tmp_path / name

    return write
