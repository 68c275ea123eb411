"""Bytes to text, for whole files and for streamed rows."""

import json
import tracemalloc

import pytest

from vpack import InputError, read_text
from vpack.compression.calibration_text import read_excerpts
from vpack.io.fields import read_rows
from vpack.io.passages import read_passages

ROWS = [{"text": "上上 今天的天气"}, {"text": "\ufffd\u2028𠮷"}]
TEXT = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


@pytest.fixture
def save(tmp_path):
    def save(data):
        (tmp_path / "file").write_bytes(data)
        return tmp_path / "file"

    return save


def problems(path):
    return [(row.line, row.problem and row.problem.partition(";")[0]) for row in read_rows(path)]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"), [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be")]
)
def test_marks_and_line_endings_change_nothing(save, monkeypatch, mark, encoding, ending):
    monkeypatch.setattr("vpack.io.text._CHUNK_BYTES", 1)  # cuts every character and line ending
    path = save((mark + TEXT.replace("\n", ending)).encode(encoding))
    assert read_text(path) == TEXT
    assert [(row.line, row.fields) for row in read_rows(path)] == list(enumerate(ROWS, 1))


@pytest.mark.parametrize("text", [TEXT, "\r\n" + TEXT, json.dumps(ROWS, indent=1)])
@pytest.mark.parametrize("encoding", ["utf-32", "utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"])
def test_wide_text_is_refused_whole_and_without_a_line(save, text, encoding):
    path = save(text.encode(encoding))
    for read in (read_text, problems):
        with pytest.raises(InputError, match=r"file: holds a NUL byte.*save the file as UTF-8"):
            read(path)


@pytest.mark.parametrize(
    "data",
    [
        '{}\r{"a": "今天的天气"}\r{}'.encode("gbk"),
        '{}\r\n{"a": "猫"}\r\n{}'.encode("shift_jis"),
        '{"上": "上上"}\n{"a": "\ud800"}\n{}'.encode("utf-16", "surrogatepass"),
    ],
)
def test_bytes_that_are_not_text_spoil_their_own_line(save, data):
    with pytest.raises(InputError, match="file, line 2: not UTF-8"):
        read_text(save(data))
    assert [(line, bool(problem)) for line, problem in problems(save(data))] == [(1, False), (2, True), (3, False)]


def test_utf16_that_is_cut_short_names_its_last_line(save):
    path = save('{"上": "上上"}\n{"a": "上上上"}'.encode("utf-16")[:-1])
    with pytest.raises(InputError, match=r"line 2: .*cut short"):
        read_text(path)
    assert [line for line, problem in problems(path) if problem] == [2]


def test_a_stray_nul_or_mark_does_not_stop_the_rows_after_it(save):
    first, (line, problem), last = problems(save(b'{}\n{"a": "\0"}\n\xef\xbb\xbf{}'))
    assert (first, line, last) == ((1, None), 2, (3, None))
    assert "NUL" in problem


def test_lines_are_streamed_and_an_endless_one_is_refused(save):
    path = save(b"{}\n" + b"x" * 30_000_000)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="line 2: over 1,000,000 characters"):
            problems(path)
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


def test_no_depth_of_nesting_escapes_as_another_error(save):
    for depth in range(800, 1100):
        row = b'{"a":' * depth + b"1" + b"}" * depth
        assert len(problems(save(row))) == 1
        try:
            found = problems(save(b"[" + row + b"]"))
        except InputError as error:
            found = [error]
        assert len(found) == 1


def test_plain_text_on_one_line_is_cut_in_bounded_memory(save):
    path = save(b"The cat sat down. " * 600_000)
    tracemalloc.start()
    try:
        assert sum(text.count("The cat sat down.") for text in read_passages(path)) == 600_000
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()
    assert max(map(len, read_excerpts(path))) == 4000


@pytest.mark.parametrize("chunk", [1, 7, 1 << 16])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_passages_do_not_depend_on_chunks_or_line_endings(save, monkeypatch, chunk, ending):
    monkeypatch.setattr("vpack.io.text._CHUNK_BYTES", chunk)
    text = ending.join(["one", "", "か\u3099" * 500, "\ufefftwo"]).encode()
    assert list(read_passages(save(text))) == ["one", "が" * 400, "が" * 100, "two"]
    with pytest.raises(InputError, match="line 4: not UTF-8"):
        list(read_passages(save(text + b"\xff")))
