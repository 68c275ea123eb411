"""Cases as spreadsheets save them."""

import csv
import io
import random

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
        ("x,a | b,a", "the spaces round its separators"),
        *((f'x,"{cell}",b', "the candidates .* as one text") for cell in ("a,b", "a; b", "a\nb", "['a', 'c']")),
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
        ("context,candidates,candidate 2,answer", "two columns named candidates"),
        ("x,a|b,a\ncontext,candidates,answer\ny,a|b,a", "line 1: a case stands above the header"),
        ("context,candidates,answer\nx,a|b,a\nanswer,context,candidates", "line 3: a second header"),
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


def test_numbered_columns_are_read_by_number(read):
    [case] = read("context,candidate 2,answer 2,Candidate (10),candidate 1,answer 1\nx,b,c,c,a,b")
    assert (case.candidates, case.answers) == (("a", "b", "c"), ("b", "c"))


@pytest.mark.parametrize(
    "contexts",
    [['"Hello', "one", 'bye"', "two"], ['"Hello," she', '"Yes"'], ['"Hello', "one"], ['a 5" nail', '"Yes, sir"']],
)
@pytest.mark.parametrize("layout", ["context\tcandidates\tanswer", "candidates\tanswer\tcontext"])
def test_a_tsv_whose_quotes_are_text_keeps_them(read, contexts, layout):
    row = layout.replace("candidates", "a|b").replace("answer", "c")
    cases = read("\n".join([layout, *(row.replace("context", text) for text in contexts)]))
    assert [case.context for case in cases] == contexts


@pytest.mark.parametrize("context", ['"Hello," she', '"Yes"', "two\nlines", "a\tb", "if a:\n\t\tb\n\t\tc"])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_a_tsv_that_a_program_quoted_is_unquoted(read, context, quoting):
    table = [["context", "candidates", "answer", "notes"], [context, "a|b", "a", ""]]
    assert [case.context for case in read(saved(table, delimiter="\t", quoting=quoting))] == [context]


def test_a_tsv_with_two_readings_is_refused_unless_excel_saved_it(read):
    text = 'context\tcandidates\tanswer\nx\ta|b\ta\n"Yes, sir"\ta|b\ta\n'
    assert read(text.encode("utf-16"))[1].context == "Yes, sir"
    with pytest.raises(InputError, match="line 3: its quotes may be part of the text"):
        read(text)
    with pytest.raises(InputError, match="line 5: its quotes may be part of the text"):
        read(text + '"""No"""\ta|b\ta\n5" nail\ta|b\ta')


@pytest.mark.parametrize(
    ("header", "row", "cause"),
    [
        ("context,candidates,answer,notes", "well, my dog,s bark|s park,s bark", "shifted"),
        ("context,candidates,answer,notes", "well, my dog,s bark|s park,s lark", "shifted"),
        ("context,candidates,answer,notes", "well, my dog,s bark|s park,s bark,", "has 5 cells, but the header has 4"),
        ("context,candidates,answer,notes", "well,,a|b,a", "shifted"),
        ("context,candidates,answer,notes", "x,a|b, c,a", "shifted"),
        ("context,candidates,answer,reading,groups", "so, well, my dog,a|b,a", "shifted"),
        ("context;answer;candidates;notes", "well; my dog;a;a|b", "shifted"),
        ("context,candidate 1,candidate 2,answer,notes", "well, my dog,a,b,b", "shifted"),
        ("context,answer,candidate 1,candidate 2,candidate 3", "well, my dog,a,a,b", "shifted"),
        ("candidates,answer,context,notes", "a|b,a,well, my dog", "shifted"),
        ("candidates,answer,context", "a|b,a,well,", "has 4 cells"),
        ("candidates,answer,context", "a|b,a", "has 2 cells"),
        ("id,context,candidates,answer,groups", "x,a|b,a,news", "has 4 cells"),
        ("id\tcontext\tcandidates\tanswer\tgroups", "x\ta|b\ta\tnews", "has 4 cells"),
        ("context,candidates,answer", '"Hello,a|b,a\nx,a|b,a\nbye",a|b,a', "a quote runs on to line 4"),
        ("context,candidates,answer,notes", 'x,a|b,a,"so\ny,a|b,a,5"', "a quote runs on to line 3"),
        ("context,candidate 1,candidate 2,answer", '"x,a,b,a\ny",a,b,b', "a quote runs on to line 3"),
        ("context,candidates,answer", "今天的,田七｜天气|添起,天气", "'｜' .* does not separate"),
        ("context,candidates,answer", "今天的,田七|天气,天气｜添起", "'｜' .* does not separate"),
        ("context,candidates,answer,groups", "今天的,田七|天气,天气,news｜short", "'｜' .* does not separate"),
        ("context,candidates,answer", "今天的,田七、添起,天气", "as one text"),
        *(("context,candidates,answer", f"今天的,田七{mark}天气|添起,天气", "as one text") for mark in ";、丨"),
        ("context,candidates,answer", "今天的,田七|天气,['天气']", "as one text"),
        ("context,candidates,answer", 'I like, "cats|dogs", "cats"', "spaces round"),
        ("context\tcandidates\tanswer\tnotes", "well\tmy dog\ts bark|s park\ts bark", "shifted"),
        ("context\tcandidates\tanswer\tnotes", "a\t\tb|c\tb", "shifted"),
        ("context,candidates,answer,groups,notes", "so, well, my dog,a|b,a", "shifted"),
        ("context,candidates,answer", "今天的, 田七|天气, 天气", "spaces round"),
        ("context,candidates,answer", "今天的, 天气|田七, 天气", "spaces round"),
        ("context,candidates,answer", "今天的,田七|\u3000天气,天气", "spaces round"),
        ("context,candidates,answer", "the, cat|dog, dog", "spaces round"),
        ("context,candidates,answer", "the,cat |dog,dog", "spaces round"),
        ("id,context,candidates,answer", "1, the, cat|dog, cat", "spaces round"),
    ],
)
def test_a_row_with_a_second_reading_is_refused(read, header, row, cause):
    with pytest.raises(InputError, match=f"line 2: .*{cause}"):
        read(f"{header}\n{row}")


@pytest.mark.parametrize(
    ("row", "pool"),
    [
        ("the cat, sat|s ran, sat,,", (" sat", "s ran")),
        ("the cat, sat| ran, lay,,mine", (" sat", " ran")),
        ("iPhone, 很好|很好, 很好,,", (" 很好", "很好")),
        ("the, dogs'| dog's, dogs,,", (" dogs'", " dog's")),
        ("今天的,天气，|田七,天气,,", ("天气，", "田七")),
        ('said, "a"| "b", "a",,', (' "a"', ' "b"')),
        ("川に,はし|橋,箸,はし,", ("はし", "橋")),
        ('x,"[""｜"", "" 天""]",｜,,', ("｜", " 天")),
        ('"Dear Tom, Ann, and Bob,\nso, so, so",a|b,a,,', ("a", "b")),
    ],
)
def test_a_row_that_only_resembles_a_bad_one_is_read(read, row, pool):
    assert [case.candidates for case in read(f"context,candidates,answer,reading,notes\n{row}")] == [pool]


def test_a_miss_with_one_candidate_may_have_several_groups(read):
    assert read("context,candidates,answer,groups\n今天的,田七,天气,news|short")[0].groups == ("news", "short")


@pytest.mark.parametrize("delimiter", ",;\t")
def test_any_contexts_that_the_csv_module_saved_come_back(read, delimiter):
    rng = random.Random(0)
    for _ in range(100):
        contexts = ["".join(rng.choices(['"', '"', ",", ";", " ", "\n", "so", "好"], k=4)) for _ in range(3)]
        table = [["context", "candidates", "answer", "notes"], *([text, "a|b", "b", ""] for text in contexts)]
        assert [case.context for case in read(saved(table, delimiter=delimiter))] == contexts
