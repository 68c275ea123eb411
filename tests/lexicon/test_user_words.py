"""The user's words as an app keeps them."""

import multiprocessing
import os
import signal
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import vpack
from support.lexicons import WORDS
from vpack.lexicon import user_words
from vpack.lexicon.known import KnownWords
from vpack.lexicon.table import LexiconTable
from vpack.lexicon.typos import Slips, Typos

STORED = Path(__file__).parents[1] / "release/stored/v3-lexicon/user_words.json"
SPELLINGS = ("ab", "Ab", "AB", "abc", "b", "a'b", "a’b")


def test_a_stored_file_opens_whole_and_is_saved_as_it_was(tmp_path):
    mine = vpack.UserWords.load(STORED)
    assert (list(mine), mine.blocked) == (["café", "Oluwaseun", "渡邉"], ("moist",))
    mine.save(path := tmp_path / "new/words.json")
    assert (path.read_bytes(), path.stat().st_mode & 0o077) == (STORED.read_bytes(), 0)
    assert list(path.parent.iterdir()) == [path]


def test_a_kill_during_a_save_leaves_the_earlier_words(tmp_path):
    (mine := vpack.UserWords.load(path := tmp_path / "words.json")).add("first")
    mine.save(path)
    mine.add("second")

    def save_and_die():
        os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
        mine.save(path)

    (child := multiprocessing.get_context("fork").Process(target=save_and_die)).start()
    child.join()
    assert (child.exitcode, list(vpack.UserWords.load(path))) == (-signal.SIGKILL, ["first"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version": 1', '"format_version": 2', "upgrade vpack"),
        ("]", "", "not valid JSON"),
        ("moist", "", "empty"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(write, old, new, message):
    with pytest.raises(vpack.InputError, match=message):
        vpack.UserWords.load(write("words.json", STORED.read_text("utf-8").replace(old, new)))


@pytest.mark.parametrize("word", ["", " ", "a\nb", "a" * 65, "\ud800"])
def test_what_cannot_be_a_word_is_refused_if_added_and_passed_over_if_picked(word):
    (mine := vpack.UserWords()).learn(word)
    with pytest.raises(vpack.InputError, match="cannot be a word"):
        mine.add(word)
    assert list(mine) == []


def test_at_the_limit_the_least_picked_go_and_added_words_never_do(monkeypatch):
    monkeypatch.setattr(user_words, "MAX_WORDS", 10)
    mine = vpack.UserWords()
    for word in "abcdefgh":
        mine.add(word)
    for word in "xxyz":
        mine.learn(word)
    assert "".join(mine) == "abcdefghxz"
    mine.add("i")
    mine.add("j")
    with pytest.raises(vpack.InputError, match="words at most"):
        mine.add("k")
    mine.learn("l")
    assert "".join(mine) == "abcdefghij"


@given(st.lists(st.tuples(st.sampled_from(["add", "learn", "learn", "block", "forget"]), st.sampled_from(SPELLINGS))))
def test_following_each_change_gives_what_reading_them_all_does(steps):
    def state(known):
        known.move_to("", "")
        matches = list(known.completions(Typos("", WORDS, Slips({}, {}))))
        return matches, [(known.prior(word), known.boost(word), known.is_blocked(word)) for word in SPELLINGS]

    following = KnownWords(WORDS, LexiconTable(), mine := vpack.UserWords(), False)
    for method, word in steps:
        getattr(mine, method)(word)
        assert state(following) == state(KnownWords(WORDS, LexiconTable(), mine, False))


def test_a_curly_apostrophe_is_the_plain_one():
    (mine := vpack.UserWords()).block("Don’t")
    mine.add("don't")
    assert (list(mine), mine.blocked) == (["don't"], ())
