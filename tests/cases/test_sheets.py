"""Cases as spreadsheets save them."""

import csv
import io

import pytest

from vpack import Case, InputError
from vpack.cases.read import read_cases

TABLE = [
    ["id", "context", "candidates", "answer", "groups", "remark"],
    ["a", '他说,"好";\n今天\t的', "田七|天气", "天气", "news|short", "mine"],
    ["", "", " sat| sits on|s ran", " sat|s ran", "", ""],
]
CASES = [
    Case(id="a", context=TABLE[1][1], candidates=("田七", "天气"), answers=("天气",), groups=("news", "short")),
    Case(id="2", context="", candidates=(" sat", " sits on", "s ran"), answers=(" sat", "s ran")),
]


def saved(table=TABLE, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(table)
    return text.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(content, name="cases.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_cases(tmp_path / name))

    return read


FILES = {
    "comma.csv": saved(),
    "excel.CSV": saved().encode("utf-8-sig"),
    "semicolon.csv": saved(delimiter=";"),
    "hint.csv": "sep=;\r\n" + saved(delimiter=";"),
    "tab.tsv": saved(delimiter="\t", lineterminator="\n"),
    "unicode text.txt": saved(delimiter="\t").encode("utf-16"),
    "quoted.csv": saved(quoting=csv.QUOTE_ALL, lineterminator="\r").rstrip(),
    "header.csv": saved([["ID", "Context ", "CANDIDATES", "Answers", "Group", "Remark"], *TABLE[1:]]),
    "title.csv": saved([["[My cases]", ""], [], *TABLE]),
    "empty rows.csv": saved([TABLE[0], [""] * 6, TABLE[1], [], [" "], TABLE[2], [""] * 6]),
    "empty cells.csv": saved([["", *row, "", ""] for row in TABLE]),
    "short rows.csv": saved([*TABLE[:2], TABLE[2][:4]]),
    "reversed.csv": saved([row[::-1] for row in TABLE]),
    "joined.csv": saved(TABLE[:2]).encode("utf-8-sig") + saved(TABLE[::2]).encode("utf-8-sig"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_sheet_gives_the_same_cases_however_it_was_saved(read, name):
    assert read(FILES[name], name) == CASES


@pytest.mark.parametrize(
    "table",
    [
        [["context", "Candidate 1", "candidate_2", "candidate3", "answer"], ["x", "a|b", " c", "", "a|b"]],
        [["context", "candidates", "answer"], ["x", '["a|b", " c"]', "a|b"]],
    ],
    ids=["columns", "list"],
)
def test_a_candidate_may_hold_a_bar(read, table):
    assert read(saved(table)) == [Case(id="1", context="x", candidates=("a|b", " c"), answers=("a|b",))]


def test_spaces_after_the_commas_are_padding_if_the_header_has_them(read):
    [case] = read('id, context, "candidates", answer\na, "x, y", 田七|天气, 天气')
    assert case == Case(id="a", context="x, y", candidates=("田七", "天气"), answers=("天气",))


def test_a_pool_of_one_is_not_taken_for_a_list(read):
    cases = read('context,candidates,answer\nx,"a, b","a, b"\nx,a b,c')
    assert [case.candidates for case in cases] == [("a, b",), ("a b",)]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("x,a|b,", "there is no answer"),
        ("x, y,a|b,a", "has a cell under no name"),
        ('"x,a|b,a\nx,a|b,a', "not valid CSV"),
        ('"x" y,a|b,a', "not valid CSV"),
        ("x,a|b,a;b", "the answers 'a;b' would be taken as one"),
        ('x,"a cat, a dog",a dog', "the candidates .* as one text"),
        ("x,a | b,a", "the spaces round | would be scored"),
        *((f'x,"{cell}",b', "the candidates .* as one text") for cell in ("a,b", "a; b", "a｜b", "a\nb", "['a', 'c']")),
    ],
)
def test_a_bad_row_is_named_by_the_line_that_it_starts_on(read, row, cause):
    with pytest.raises(InputError, match="cases.csv, line 5: " + cause.replace("|", r"\|")):
        read(f'Title\ncontext,candidates,answer\n"two\nlines",a|b,a\n{row}')


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("x,a|b,a", "has no header row"),
        ("context,options,answer\nx,a|b,a", "line 1: has no column for the candidates"),
        ("context,candidates,,answer\nx,a,b,a", "line 2: has a cell under no name"),
        pytest.param("context,answer" + ",candidate" * 20_000, "over the limit of 16,384", id="wide"),
        ("context,Context,candidates,answer", "two columns named context"),
        ("context, candidates, answer\nx, a| b, a", "line 2: a space after a separator may be padding"),
        ("context,candidates,answer\n今天的,田七|天气,天气".encode("gbk"), "line 2: not UTF-8.*CSV UTF-8"),
        (saved().encode("utf-16-le"), "NUL byte"),
    ],
)
def test_a_sheet_that_could_be_misread_is_refused(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


@pytest.mark.parametrize("name", ["cases.xlsx", "cases.XLS", "cases.ods", "cases.numbers"])
def test_a_workbook_is_refused_by_name(read, name):
    with pytest.raises(InputError, match=f"{name}: a workbook.*as CSV"):
        read(b"PK\3\4\0\0", name)
