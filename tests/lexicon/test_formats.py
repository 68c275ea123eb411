"""Dictionaries as people have them."""

import gzip
import math

import pytest

import vpack
from support.lexicons import WORDS
from vpack.lexicon import dictionary
from vpack.lexicon.compile import compile_lexicon
from vpack.lexicon.formats import read_dictionary
from vpack.lexicon.formats.plain import read_blocked
from vpack.lexicon.table import LexiconTable

COUNTED = [("hello", "", 12000), ("ice cream", "", 350), ("café", "", 7)]
CHINESE = [("你好", "ni hao", 1500), ("天气", "tian qi", 30)]
RIME = "# Licence: CC0\n---\nname: test\n{}...\n\n"


def entries(path):
    found = read_dictionary(path)
    return list(zip(found.texts, found.readings, found.weights, strict=True))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("hello\t12000\nice cream\t350\ncafé\t7\n", COUNTED),
        ("hello 12000\r\n\r\nice cream 350\r\ncafé 7", COUNTED),
        ("\ufeffFrequency;Word\n12.000;hello\n350;ice cream\n;\n7;café\n12357;Total\n", COUNTED),
        ('My own words\n\nword,count\nhello,"12,000"\n"ice cream",350\nword,count\ncafé,7\n', COUNTED),
        ("My own words\nWort|Häufigkeit\nhello|12000\nice cream|350\ncafé|7\n", COUNTED),
        ("1,hello,12000\n2,ice cream,350\n3,café,7\n", COUNTED),
        ("  12000 hello\n      7 café\n", COUNTED[::2]),
        ("hello;0,5\ncafé;1,250\n", [("hello", "", 0.5), ("café", "", 1.25)]),
        ("Priya\nhello\t12000\ncafé\t7\n", [("Priya", "", 0), *COUNTED[::2]]),
        ("# names\nNew York\n1984\nword\n", [("New York", "", 0), ("1984", "", 0), ("word", "", 0)]),
        ("你好\tni hao\t1500\n天气\ttian qi\t30\n", CHINESE),
        ("我的词表\n拼音,词,词频\nni hao,你好,1500\ntian qi,天气,30\n", CHINESE),
        ("你好 ni hao 1500\n天气 tian qi 30\n", CHINESE),
        ("すまほ\tスマホ\n", [("スマホ", "すまほ", 0)]),
        ("你好 1500 l\n天气 30 n\n", [(word, "", count) for word, _, count in CHINESE]),
        (
            "!Microsoft IME\nわたなべ\t渡邉\t人名\nぐーぐる\tGoogle\t名詞\n",
            [("渡邉", "わたなべ", 0), ("Google", "ぐーぐる", 0)],
        ),
    ],
)
def test_a_list_is_read_as_it_was_saved(write, text, expected):
    assert entries(write("words.txt", text)) == expected
    assert entries(write("words.csv", "\ufeff" + text.lstrip("\ufeff"), "utf-16-le")) == expected


def test_a_line_that_is_taken_for_a_heading_is_named(write):
    assert read_dictionary(write("a.csv", "Wort;Anzahl\nhallo;3\n")).notes == [
        "a.csv, line 1: was taken for a heading, and left out."
    ]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.tsv", "hello\t10\nworld\tmany\n", "line 2: has 'many' where a count belongs"),
        ("a.tsv", "hello\tn/a\nworld\t3\n", "line 1: has 'n/a' where a count belongs"),
        ("a.tsv", "hello\t10\nworld\t-3\n", "line 2: has the count -3.0"),
        ("a.csv", "word,count\nhello,10\n\n,3\n", "line 4: has no word"),
        ("a.csv", "word,count\nhello,10,3\n", "line 2: has more cells"),
        ("a.csv", 'word,count\n"hello\nworld",3\n', "line 2: has a quote"),
        ("a.txt", "apple,pear,plum\n", "line 1: has several cells of text"),
        ("a.txt", f"a\n{'b' * 201}\n", "line 2: has over 200 characters"),
        ("a.txt", "# nothing\n", "holds no words"),
        ("a.xlsx", "PK", "export the sheet as CSV"),
        ("a.dic", "1\nwalk/SDG\n", "unmunch"),
        ("a.combined.gz", "plain", "cannot be unpacked"),
        ("a.combined", "dictionary=main:en\n word=a,f=3\n word=b,f=300\n", "line 3: is not a word with an f"),
        ("a.dict.yaml", "你\tni\n", "has no line `...`"),
        ("a.dict.yaml", "---\nname: [\n...\n", "not valid YAML"),
        ("a.dict.yaml", RIME.format("") + "你\tni\t1\n好\thao\tx\n", "line 7: has 'x' where a weight belongs"),
        ("a.dict.yaml", RIME.format("") + "你 ni 1\n", "line 6: has a space where a tab belongs"),
        ("a.dict.yaml", RIME.format("import_tables: [b]\n"), "imports .*b.dict.yaml, which is missing"),
    ],
)
def test_a_bad_line_is_refused_by_file_and_line(write, name, text, message):
    with pytest.raises(vpack.InputError, match=f"{name}.*{message}"):
        read_dictionary(write(name, text))


def test_too_many_entries_are_refused_before_any_is_read(write, monkeypatch):
    monkeypatch.setattr(dictionary, "MAX_ENTRIES", 30_000)
    assert len(entries(write("a.tsv", "# a comment\n\n" + "word\t1\n" * 30_000))) == 30_000
    with pytest.raises(vpack.InputError, match="over the limit of 30,000 entries"):
        read_dictionary(write("a.tsv", "word\tbad\n" + "word\t1\n" * 30_000))


def test_androids_flags_block_words_and_its_misspellings_are_no_words(tmp_path):
    lines = ["dictionary=main:en,locale=en", " word=the,f=222,flags=", "  bigram=end,f=3", " word=end,f=122"]
    lines += [" word=teh,f=0,not_a_word=true", "  shortcut=the,f=whitelist", " word=darn,f=0"]
    lines += [" word=heck,f=90,possibly_offensive=true"]
    (path := tmp_path / "en.combined.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    found = read_dictionary(path)
    assert (found.texts, found.blocked) == (["the", "end", "darn", "heck"], ["darn", "heck"])
    assert math.log(found.weights[0] / found.weights[1]) == pytest.approx(7.5)


def test_rimes_header_decides_the_columns_the_imports_and_the_weights(write):
    write("essay.txt", "行\t1000\n银行\t200\n行人\t40\n人\t500\n行不行\t9\n")
    write("more.dict.yaml", RIME.format("columns: [code, text]\n") + "yin\t银\n# no comment\njing\t#\n")
    header = RIME.format("use_preset_vocabulary: true\nmax_phrase_length: 2\nimport_tables:\n  - more\n")
    path = write("a.dict.yaml", header + "行\txing\t97%\n行\thang\t3%\n人\tren\n# 注\n银行\tyin hang\n人人\t\t7\n")
    assert {(word, code): round(weight) for word, code, weight in entries(path)} == {
        ("行", "xing"): 970,
        ("行", "hang"): 30,
        ("人", "ren"): 500,
        ("银行", "yin hang"): 200,
        ("银", "yin"): 0,
        ("#", "jing"): 0,
        ("行人", "xing ren"): 39,
        ("人人", "ren ren"): 7,
    }
    assert read_dictionary(path).licence == "# Licence: CC0"
    path.with_name("essay.txt").unlink()
    assert "essay.txt, which is missing" in read_dictionary(path).notes[0]


@pytest.fixture
def mozc(write):
    write("mozc/README.txt", "The terms.")
    write("mozc/dictionary00.txt", "はし\t1\t1\t2000\t橋\nはし\t1\t1\t3000\t箸\n")
    write("mozc/dictionary01.txt", "が\t0\t1\t500\tが\tLABEL\n")
    return write("mozc/connection_single_column.txt", "2\n0\n500\n1000\n4000\n").parent


def test_mozcs_folder_merges_with_a_list_and_keeps_its_costs(mozc, write, tmp_path):
    sources = [read_dictionary(path) for path in (mozc, write("mine.tsv", "渡邉\tわたなべ\n"))]
    found = compile_lexicon(sources, (), vpack.Lexicon(), WORDS, ())
    (tmp_path / "table").write_bytes(found.table)
    readings = LexiconTable.map(tmp_path / "table").readings
    *listed, own = (each for start, node in readings.starts.children(0) for each in readings.bucket(node, start))
    assert listed == [("が", "が", 8, (0, 1)), ("はし", "橋", 32, (1, 1)), ("はし", "箸", 48, (1, 1))]
    assert (own.units, own.text, own.classes) == ("わたなべ", "渡邉", (1, 1))
    assert [[readings.connection(right, left) for left in (0, 1)] for right in (0, 1)] == [[0, 1], [2, 8]]
    assert found.licence == "mozc\n\nThe terms.\n\n\nmine.tsv\n\nIt states no licence."
    with pytest.raises(vpack.InputError, match="each have their own connection costs"):
        compile_lexicon([sources[0]] * 2, (), vpack.Lexicon(), WORDS, ())


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("dictionary01.txt", "が\t0\t2\t500\tが\n", "line 1: has an id that"),
        ("dictionary01.txt", "\nが\t0\t500\tが\n", "line 2: lacks a reading, an id or a cost"),
        ("connection_single_column.txt", "2\n0\n500\n", "a cost for each pair"),
        ("connection_single_column.txt", "2\n0\nx\n", "line 3: is not a cost"),
    ],
)
def test_a_damaged_file_of_mozcs_is_named(mozc, write, name, text, message):
    write(f"mozc/{name}", text)
    with pytest.raises(vpack.InputError, match=f"{name}.*{message}"):
        read_dictionary(mozc)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "1. darn  # mild\n- darn it\nWindows 11\n*heck*\n-check\n",
            ["darn", "darn it", "Windows 11", "*heck*", "-check"],
        ),
        ('darn, "heck";3\n笨蛋，傻瓜、白痴 蠢货\n', ["darn", "heck", "笨蛋", "傻瓜", "白痴", "蠢货"]),
        ("Our block list\nreason,word\nrude,darn\n", ["darn"]),
    ],
)
def test_every_word_of_a_block_list_is_blocked(write, text, expected):
    assert read_blocked(write("block.txt", text)) == expected


@pytest.mark.parametrize("word", ["d*rn", "C++", "*"])
def test_a_blocked_word_with_a_symbol_is_refused(write, word):
    with pytest.raises(vpack.InputError, match=r"line 2: .* has a symbol"):
        read_blocked(write("block.txt", f"heck*\n{word}\n"))
