from contextlib import ExitStack

import pytest

from support.grammar import LINES
from vpack.messages import silent
from vpack.training.corpus import open_corpus


@pytest.fixture
def text(tmp_path):
    (path := tmp_path / "text.txt").write_text("\n".join(LINES), encoding="utf-8")
    return path


@pytest.fixture
def corpus_of(tmp_path):
    with ExitStack() as stack:
        yield lambda *paths: stack.enter_context(open_corpus(paths, 0, tmp_path, silent))
