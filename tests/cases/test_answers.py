"""Answers and group names that look the same as another text, but are not."""

import unicodedata

import pytest

from vpack import InputError
from vpack.cases.metrics import Tally
from vpack.cases.outcomes import Outcome, count_cases
from vpack.cases.read import read_cases

RICE = "ごはん"
DECOMPOSED = unicodedata.normalize("NFD", RICE)


@pytest.fixture
def tally(write_cases):
    def tally(*rows):
        """Each pool is ranked in its own order."""
        found = Tally()
        for case in read_cases(write_cases([{"context": "朝", **row} for row in rows])):
            found.add(Outcome(case, None))
        return found

    return tally


@pytest.mark.parametrize(
    ("candidate", "answer", "difference"),
    [
        (RICE, DECOMPOSED, "U+3053 U+3099 where the candidate has U+3054"),
        (DECOMPOSED, RICE, "U+3054 where the candidate has U+3053 U+3099"),
        (RICE, RICE + " ", "U+0020 where the candidate has nothing"),
        (RICE, "\u3000" + RICE, "U+3000 where the candidate has nothing"),
        (" cat", "cat", "nothing where the candidate has U+0020"),
        (" a cat", " a\xa0cat", "U+00A0 where the candidate has U+0020"),
        *(
            (RICE, f"ご{chr(code)}はん", f"U+{code:04X} where")
            for code in (0x200B, 0xFEFF, 0xAD, 0xFE0F, 0xE0100, 0x7F)
        ),
    ],
)
def test_an_invisible_difference_is_a_hit_with_a_note(tally, candidate, answer, difference):
    clean = {"candidates": ["誤判", candidate], "answer": candidate}
    found = tally(clean, clean | {"answer": answer})
    assert found.metrics() == tally(clean, clean).metrics()
    [note] = found.notes()
    assert note.startswith("line 2: ")
    assert difference in note
    assert "counts as that candidate" in note


@pytest.mark.parametrize(("answer", "mrr"), [("s", 1 / 2), (" s", 1), ("s ", 1 / 2), ("\xa0s\u200b", 1)])
def test_a_leading_space_tells_two_candidates_apart(tally, answer, mrr):
    assert tally({"candidates": [" s", "s"], "answer": answer}).metrics()["all"].model.mrr == mrr


@pytest.mark.parametrize(
    ("candidate", "answer"), [("人", "\u2f08"), ("？", "?"), (" Paris", "paris"), ("it's", "it’s")]
)
def test_a_look_alike_is_a_miss_with_a_note(tally, candidate, answer):
    found = tally({"candidates": [candidate], "answer": answer})
    assert found.metrics()["all"].pool_covered == 0
    assert [note[:8] for note in found.notes() if "counts as a miss" in note] == ["line 1: "]


def test_a_plain_miss_has_no_note_and_the_error_rate_of_what_is_seen(tally):
    found = tally({"candidates": ["ごはむ"], "answer": DECOMPOSED + " "})
    assert (found.notes(), found.metrics()["all"].model.mean_min_cer) == ((), 1 / 3)


def test_notes_are_few_and_hits_do_not_crowd_out_a_miss(tally):
    notes = tally(*[{"candidates": ["a"], "answer": "a "}] * 50, {"candidates": ["a"], "answer": "A"}).notes()
    assert len(notes) == 7
    assert notes[0].startswith("line 51: ")
    assert notes[-1].startswith("45 more cases")


def test_a_group_is_one_however_it_is_spelt(tally):
    spellings = [[DECOMPOSED + " "], [RICE + "\u200b", " " + RICE], [RICE], ["all ", " "]]
    found = tally(*({"candidates": ["a"], "answer": "a", "groups": groups} for groups in spellings))
    assert {name: group.cases for name, group in found.metrics().items()} == {
        **dict.fromkeys(("all", "with_context", "scored"), 4),
        RICE: 3,
    }


def test_groups_that_only_look_alike_get_a_note(tally):
    found = tally(*({"candidates": ["a"], "answer": "a", "groups": group} for group in ("news", "news", "News")))
    assert (found.metrics()["news"].cases, found.metrics()["News"].cases) == (2, 1)
    assert found.notes()[0].startswith("line 3: the group 'News' is counted apart from 'news'")


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"candidates": ["a" * 900_000], "answer": "b" * 2000}, "a candidate has 900,000 characters"),
        ({"candidates": ["a" * 9000], "answers": [f"{n:2000}" for n in range(400)]}, "the answers have 800,000"),
    ],
    ids=["candidate", "answers"],
)
def test_texts_too_long_to_compare_are_refused_before_any_work(write_cases, row, cause):
    path = write_cases([{"context": "", **row}])
    with pytest.raises(InputError, match=f"cases.jsonl, line 1: {cause}"):
        count_cases(read_cases(path), path)
