import json

import pytest

from vpack import Case, InputError
from vpack.cases.read import read_cases

ROWS = [
    {"context": "猫", "candidates": ["が", "を"], "answer": "を", "reading": "wo"},
    {"id": 7, "Context": None, "candidates": [{"text": "a"}], "answers": ["a", "b"], "groups": ["short"]},
]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]
CASES = [
    Case(id="1", context="猫", candidates=("が", "を"), answers=("を",)),
    Case(id="7", context="", candidates=("a",), answers=("a", "b"), groups=("short",)),
]


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(LINES).encode(),
        ("\r\n" + "\r\n\r\n".join(LINES) + "\r\n").encode("utf-8-sig"),
        "\n".join(LINES).encode("utf-16"),
        json.dumps(ROWS, indent=2).encode(),
        pytest.param(json.dumps([ROWS[0] | {"reading": "o" * 2_000_000}, ROWS[1]]).encode(), id="one long line"),
    ],
)
def test_a_file_gives_the_same_cases_however_it_was_saved(tmp_path, content):
    (path := tmp_path / "cases").write_bytes(content)
    assert list(read_cases(path)) == CASES


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"candidates": ["a"], "answer": "a"}, "context is missing"),
        ({"context": "", "answer": "a"}, "candidates is missing"),
        ({"context": "", "candidates": "ab", "answer": "a"}, "must be a list"),
        ({"context": "", "candidates": ["a", 2], "answer": "a"}, "item 2 is 2"),
        ({"context": "", "candidates": ["a"], "answers": []}, "no answer"),
        ({"context": "", "candidates": ["a"], "answer": ""}, "an answer is empty"),
        ({"context": "", "candidates": ["a"], "answer": 0}, "must be text"),
        ({"context": "", "candidates": ["a"], "answer": "a" * 2001}, "over the limit"),
        ({"context": "", "CONTEXT": "b", "candidates": ["a"], "answer": "a"}, "given twice"),
    ],
)
def test_a_bad_row_is_named_by_its_line(write_cases, row, cause):
    with pytest.raises(InputError, match=f"cases.jsonl, line 2.*{cause}"):
        list(read_cases(write_cases([ROWS[0], row])))


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "rows", [ROWS, ROWS * 10_000, ROWS[0], {"test": [{"row": ROWS[0]}]}], ids=["list", "long list", "table", "nested"]
)
def test_rows_inside_an_object_are_named(tmp_path, rows, indent):
    (path := tmp_path / "cases.json").write_text("\n" + json.dumps({"id": "mine", "cases": rows}, indent=indent))
    with pytest.raises(InputError, match="line 2: has no context of its own, but wraps rows in 'cases'"):
        list(read_cases(path))


@pytest.mark.parametrize("layout", ["{}", "[{}]"])
def test_a_repeated_key_loses_no_value(tmp_path, layout):
    (path := tmp_path / "cases.json").write_text(layout.format(LINES[0][:-1] + ', "answer": "a"}'), "utf-8")
    with pytest.raises(InputError, match="line 1: the key 'answer' is given twice"):
        list(read_cases(path))
