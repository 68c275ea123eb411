"""The text to train on: how it is read, mixed and held out."""

import codecs
import tracemalloc
import unicodedata
from collections import Counter
from itertools import islice

from support.grammar import LINES


def numbered(path, count):
    path.write_text("".join(f"{path.stem} says {number} things{' and more' * 9}\n" for number in range(count)))
    return path


def test_a_pass_has_each_line_once_and_any_stretch_mixes_the_files_by_their_size(corpus_of, tmp_path):
    chat, news = numbered(tmp_path / "chat.txt", 1000), numbered(tmp_path / "news.txt", 3000)
    corpus = corpus_of(chat, news, chat)
    lines = Counter((chat.read_text() * 2 + news.read_text()).splitlines())
    expected = Counter({line: count for line, count in lines.items() if line not in corpus.held_out})
    found = [passage for _, passage in islice(corpus.passages(), 2 * expected.total())]
    first, second = found[: expected.total()], found[expected.total() :]
    assert Counter(first) == Counter(second) == expected != lines
    assert first != second
    for start in range(0, 4000, 100):
        assert 33 <= sum(passage.startswith("chat") for passage in first[start : start + 100]) <= 47


def test_it_goes_on_from_any_place(corpus_of, text):
    corpus = corpus_of(text)
    found = list(islice(corpus.passages(), 1500))
    for at in (0, 500, 560, 1200):
        assert list(islice(corpus.passages(found[at][0]), 100)) == found[at + 1 : at + 101]


def test_memory_does_not_grow_with_the_text(corpus_of, tmp_path, monkeypatch):
    monkeypatch.setattr("vpack.training.corpus._HELD_OUT_FROM", 10_000)

    def peak(copies):
        tracemalloc.start()
        try:
            corpus_of(*[path] * copies)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    path = numbered(tmp_path / "text.txt", 2000)
    assert peak(16) < peak(2) + path.stat().st_size


def test_a_text_as_people_save_it_gives_the_same_passages(corpus_of, text, tmp_path):
    saved = unicodedata.normalize("NFD", " \r\n\r\n".join(LINES))
    for content in (codecs.BOM_UTF8 + saved.encode(), saved.encode("utf-16")):
        (tmp_path / "saved.txt").write_bytes(content)
        assert corpus_of(tmp_path / "saved.txt").sample(10**6) == corpus_of(text).sample(10**6)


def test_one_long_line_is_cut_after_its_sentences(corpus_of, text):
    text.write_text(" ".join(LINES), encoding="utf-8")
    corpus = corpus_of(text)
    training = corpus.sample(10**6)
    assert all(len(passage) <= 400 and passage[-1] in ".!" for passage in training)
    assert sorted(" ".join(training + corpus.held_out).split()) == sorted(" ".join(LINES).split())
