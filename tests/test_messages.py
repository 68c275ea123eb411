"""What every message does with the values that it quotes."""

import pickle

from vpack import CheckError, InputError
from vpack.messages import printable, table_lines


def test_a_long_value_is_cut_and_the_cause_and_remedy_stay():
    error = CheckError(f"rows.jsonl, line 3: the id {'a' * 900_000 + 'z'!r} is used twice; give each its own")
    for message in (str(error), error.cause, str(pickle.loads(pickle.dumps(error)))):
        assert message.startswith("rows.jsonl, line 3: the id 'aaa")
        assert message.endswith("aaz' is used twice; give each its own")
        assert len(message) < 300


def test_a_deep_path_is_kept_whole():
    message = f"{'/folder' * 140}: no such file; check the path"
    assert str(InputError(message)) == message


def test_only_what_could_steer_or_hide_is_escaped():
    assert printable("猫\u3000👩\u200d💻 \x1b[2J\u202e\x9b\n") == "猫\u3000👩\u200d💻 \\x1b[2J\\u202e\\x9b\\n"


def test_a_table_aligns_wide_characters_and_changes_no_text():
    rows = [("天气", 1, " [red]:smile:"), ("a\tb", 200, "x" * 5000)]
    assert table_lines(rows, right=[1]) == ["天气    1   [red]:smile:", "a\\tb  200  " + "x" * 5000]
    assert table_lines([]) == []
    assert table_lines([("ok",), ("longer",)], colours={"ok": "green"})[0].endswith(("ok", "ok\x1b[0m"))
