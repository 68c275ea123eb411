"""`vpack try`: what each key does, and the screen in a pseudo-terminal."""

import json
import re
import signal
import subprocess
import termios

import pytest

import vpack
from support.cli import command_line
from support.terminal import Terminal
from vpack.commands.try_keys import BACKSPACE, ESCAPE, MAX_KEYS, SWITCH, Keyboard


@pytest.fixture(scope="module")
def chinese(tiny_source, tmp_path_factory):
    """Pinyin's rules and a few words. The model is untrained, so the dictionary decides."""
    folder = tmp_path_factory.mktemp("zh")
    (folder / "words.tsv").write_text(
        "天气\ttian qi\t9\n天启\ttian qi\t1\n很好\then hao\t9\n你好\tni hao\t9\n", "utf-8"
    )
    keys = {"source": tiny_source, "lexicon": folder / "words.tsv", "recipe": "fp32", "graphs": "rank"}
    return vpack.build("zh", **keys, output=folder / "zh").output


@pytest.mark.parametrize(
    ("keys", "text"),
    [
        ("I went to teh ", "I went to the "),
        ("Go to teh, then to teh\n", "Go to the, then to the\n"),
        (f"I went to teh!{BACKSPACE}", "I went to teh"),
        (f"I went to teh{ESCAPE} ", "I went to teh "),
        (f"I went to teh {BACKSPACE}", "I went to teh"),
        (f"I went to teh {BACKSPACE} and to teh ", "I went to teh and to teh "),
        ("See you tomorr\t", "See you tomorrow "),
        ("See you tomorr1 at", "See you tomorrow at"),
        ("See you tomorr\t!!", "See you tomorrow!! "),
        (f"It costs {ESCAPE}12.31", "It costs 12.31"),
        ("Room 901", "Room 901"),
        (f"a\n👩\u200d🔬e\u0301{BACKSPACE}{BACKSPACE}\x01\udcff", "a\n"),
        (BACKSPACE * 2, ""),
    ],
)
def test_keys_complete_and_correct(english_release, keys, text):
    assert vpack.try_keys(english_release, keys).text == text


def test_the_bar_is_the_completers_and_a_number_picks_from_it(english_release):
    found, state = vpack.complete(english_release, "Yes,", 9), vpack.try_keys(english_release, "Yes,", 9)
    assert state.suggestions == tuple(each.text for each in found)
    assert vpack.try_keys(english_release, "Yes,7", 9).text == f"Yes, {found[6].text} "


@pytest.mark.parametrize(
    ("keys", "text", "reading"),
    [
        ("tianqihenhao ", "天气很好", ""),
        ("tianqi2", "天启", ""),
        ("tianqi2tianqi ", "天启天启", ""),  # the pick is learned
        ("tianqihenhao4", "天气", "henhao"),
        (f"tianqii{BACKSPACE}", "", "tianqi"),
        ("tianqi\n\n", "tianqi\n", ""),
        (f"tianqi{ESCAPE} ", "tianqi", ""),
        (f"a{SWITCH}ok{SWITCH}nihao", "aok", "nihao"),
        ("nihao" * 52, "你好" * 51 + "n", "ihao"),
    ],
    ids=range(9),
)
def test_keys_convert(chinese, keys, text, reading):
    state = vpack.try_keys(chinese, keys)
    assert (state.text, state.reading) == (text, reading)


@pytest.mark.parametrize(
    ("pasted", "text", "reading"),
    [
        ("hen hao\n", "", "tianqihen hao"),
        ("很好 1\t2\r\n\x1b", "天气很好 1 2\n", ""),
        ("a" * 300, "天气" + "a" * 300, ""),
    ],
    ids=range(3),
)
def test_a_paste_is_a_reading_only_if_it_could_be_typed_as_one(chinese, pasted, text, reading):
    keyboard = Keyboard(chinese)
    keyboard.paste("tianqi")
    keyboard.paste(pasted)
    assert (keyboard.state.text, keyboard.state.reading) == (text, reading)


def test_what_cannot_be_tried_is_refused(tiny_release, rank_without_logits):
    for arguments, message in (
        ((tiny_release, "a", 10), "must be 1 to 9"),
        ((tiny_release, "a" * (MAX_KEYS + 1)), "over 10,000 keys"),
        ((rank_without_logits, "a"), "logits"),
    ):
        with pytest.raises(vpack.InputError, match=message):
            vpack.try_keys(*arguments)


def test_keys_may_be_piped_in(english_release):
    line = command_line("try", english_release, "--json")
    state = json.loads(subprocess.check_output(line, input="\ufeffHi\r\nI went to teh\r\n".encode()))
    assert (state["text"], state["correction"], state["runtime"]) == ("Hi\nI went to teh", "the", "portable")


def test_typing_english_in_a_terminal(english_release):
    with Terminal(english_release) as terminal:
        text, bar, status, *_ = terminal.type("I went to teh", until="> I went to teh\n").lines
        assert bar.split()[1::2] == [each.text for each in vpack.complete(english_release, text[2:])]
        assert re.fullmatch(r"\d+ calls?, \d+ ms on vpack's portable runtime, not Core ML", status)
        assert "".join(cell.data for cell in terminal.screen.buffer[1].values() if cell.reverse) == " 1 the "
        terminal.type(" \x1b[Astorr\x7f", until="> I went to the stor\n")  # an arrow key does nothing
        terminal.type("\t", until="> I went to the store\n")
        terminal.type("\x1b", until="store\n\n")
        terminal.paste("1 teh\t2 \x1b[2J", until="> I went to the store 1 teh 2 [2J\n")
        assert terminal.finish("\x04") == 0
        assert terminal.lines[:2] == ["I went to the store 1 teh 2 [2J", ""]


def test_wide_characters_in_a_narrow_terminal(chinese):
    with Terminal(chinese, columns=21, rows=20) as terminal:
        terminal.paste("你好" * 5, until="你\n好")
        lines = terminal.type("tianqihenhao", until="henhao\n").lines
        assert lines[:3] == ["> 你好你好你好你好你", "好tianqihenhao", " 1 天气很好"]
        assert (terminal.screen.cursor.x, terminal.screen.cursor.y) == (14, 1)
        terminal.type(" \x7f", until="\n好天气很\n")
        assert (terminal.screen.cursor.x, terminal.screen.cursor.y) == (8, 1)
        terminal.paste("很好\n" * 2000 + "完", until="很好\n完\n")
        assert terminal.finish("\x03") == 0


def test_a_signal_leaves_the_terminal_as_it_was(tiny_release):
    with Terminal(tiny_release) as terminal:
        assert not termios.tcgetattr(terminal.process.child_fd)[3] & termios.ECHO
        terminal.process.kill(signal.SIGTERM)
        assert terminal.finish() == 128 + signal.SIGTERM
        assert termios.tcgetattr(terminal.process.child_fd)[3] & termios.ECHO
