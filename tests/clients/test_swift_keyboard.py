"""`Suggester` and `Suggestion`: what reaches the bar, and what a tap does to fields that behave in different ways."""

import random
import shutil

import pytest

import vpack
from support.swift import HARD, model_folder

pytestmark = [pytest.mark.swift]
FIELDS = [{"deleting": unit, "window": window} for unit in ("grapheme", "codePoint") for window in (None, 20)]
START = "It was a long day at work, so "


def tapped(driver, before, replaces, text, now=None, **field):
    """The field's text after the tap, or None if the tap was refused."""
    edit = {"before": before, "replaces": replaces, "text": text, "now": before if now is None else now, **field}
    edited = driver.do("apply", edit=edit)["edited"]
    after = "".join(map(chr, edited["text"]))
    assert edited["applied"] or after == edit["now"]
    return after if edited["applied"] else None


@pytest.mark.parametrize("field", FIELDS, ids=str)
@pytest.mark.parametrize(
    ("typed", "since", "word"),
    [
        ("hel", "hel", "hello"),
        ("hel", "hell", "hello"),
        ("hel", "h", "hello"),
        ("hel", "hello", "hello"),
        ("zu", "zur", "Zürich"),
        ("किता", "किता", "किताब"),
        ("कीता", "कीता", "किताब"),
        ("นำ้", "นำ้", "น้ำ"),
        ("Vie\u0302t", "Vie\u0302t", "Việt"),
        ("cafe\u0300", "cafe\u0300", "cafe\u0301s"),
        ("ee\u0301", "ee\u0301", "Eel"),
        ("👩\u200d👩\u200d👧x", "👩\u200d👩\u200d👧x", "family"),
        ("tianqi", "tianqi", "天气"),
        ("", "", "天气"),
    ],
)
def test_a_tap_leaves_the_word_once_and_the_text_before_it_alone(driver, field, typed, since, word):
    for start in ("", "a ", START):
        assert tapped(driver, start + typed, typed, word, start + since, **field) == start + word


@pytest.mark.parametrize("field", FIELDS, ids=str)
def test_a_tap_is_refused_once_the_cursor_is_elsewhere(driver, field):
    for start in ("", START):
        for now in (start + "help", start + "hel ", start + "hello wor", "Another field", start + "x" * 30):
            assert tapped(driver, start + "hel", "hel", "hello", now, **field) is None
    assert tapped(driver, START + "hel", "hel", "hello", START[:-2], **field) is None
    assert tapped(driver, "hel", "hel", "hello", selected="lo", **field) is None
    assert tapped(driver, "hel", "hel", "hello", "", **field) is None  # as after Return, in a field that shows one line
    for rest in ("", " there", " there, and " * 9):
        assert tapped(driver, "say hel", "hel", "hello", "say h", after=[rest, "el" + rest], **field) is None
        assert tapped(driver, "say hel", "hel", "hello", "say h", after=[rest, rest[:40]], **field) == "say hello"


@pytest.mark.parametrize("deleting", ["grapheme", "codePoint"])
@pytest.mark.parametrize("window", range(5, 10))
def test_a_field_that_shows_very_little_is_followed_too(driver, deleting, window):
    assert tapped(driver, "यह एक किती", "किती", "कताब", deleting=deleting, window=window) == "यह एक कताब"


@pytest.mark.parametrize("now", ["Hi,", "Hi, ", "Hi, th"])
def test_a_space_is_added_only_if_it_is_still_missing(driver, now):
    assert tapped(driver, "Hi,", "", "there", now, needs_space=True, deleting="grapheme") == "Hi, there"


def test_a_field_that_reports_late_is_taken_to_delete_by_grapheme(driver):
    assert tapped(driver, "a de\u0300j", "de\u0300j", "déjà", deleting="grapheme", is_stale=True) == "a déjà"


@pytest.mark.parametrize("field", FIELDS, ids=str)
def test_any_typed_end_is_replaced_even_within_a_cluster(driver, field):
    rng, parts = random.Random(0), [part for part in HARD if len(part) < 6 and part not in "\ufeff\0"]
    for _ in range(300):
        start, typed, word = ("".join(rng.choices(parts, k=rng.randint(0, 2))) for _ in range(3))
        start = START * rng.randint(0, 1) + start
        assert tapped(driver, start + typed, typed, word, **field) == start + word, (start, typed, word)


def shown(driver, model, *keys):
    return [
        (each["field"], each["texts"], each.get("refusal")) for each in driver.do("type", model, keys=keys)["shown"]
    ]


def test_only_the_newest_request_is_answered_and_controllers_share_one_load(driver, workspace):
    def words(text):
        return [each.text for each in vpack.complete(workspace / "dist/zh", text)]

    driver.do("unload", "zh")
    loads = driver.do("tokenize", "zh")["statistics"]["loads"]
    assert shown(driver, "zh", "<prepare>", "今", "天", "<call>", "的", "<wait>") == [("今天的", words("今天的"), None)]
    assert shown(driver, "zh", "我", "<hide>", "们", "<wait>") == [("我们", words("我们"), None)]
    assert driver.do("tokenize", "zh")["statistics"]["loads"] == loads + 1


def test_candidates_are_ranked_after_the_text_and_replace_their_keys(driver):
    keys = ("今天的tq", "<rank tq 田七 天气>", "<wait>", "<tap>", "。", "<wait>")
    [(_, ranked, _), (field, _, _)] = shown(driver, "zh", *keys)
    assert (ranked, field) == (["天气", "田七"], "今天的天气。")


def test_a_conversion_replaces_its_keys_and_leaves_the_rest_typed(driver, workspace):
    found = vpack.convert(workspace / "dist/zh", "tianqihenhao", "今天的")
    assert found[-1].rest
    for tap, picked in (("<tap>", found[0]), ("<tap last>", found[-1])):
        keys = ("今天的tianqihenhao", "<convert tianqihenhao>", "<wait>", tap, "。", "<wait>")
        [(_, bar, _), (field, _, _)] = shown(driver, "zh", *keys)
        assert (bar, field) == ([each.text for each in found], f"今天的{picked.text}{picked.rest}。")
    assert shown(driver, "ko", "ni", "<convert ni>", "<wait>") == [("ni", ["ni"], "model_not_found")]


def test_an_error_is_shown_with_the_dictionarys_order_and_is_tried_again_on_appearing(driver, workspace, tmp_path):
    assert shown(driver, "ko", "<rank x b a>", "<wait>") == [("", ["b", "a"], "model_not_found")]
    model = shutil.copytree(model_folder(workspace / "Models", "zh"), tmp_path / "zh")
    package, aside = next(model.glob("*.mlpackage")), tmp_path / "aside"
    keys = (f"<move {package} {aside}>", "a", "<wait>", f"<move {aside} {package}>", "b", "<wait>", "<prepare>", "c")
    refusals = [refusal for _, _, refusal in shown(driver, model, *keys, "<wait>")]
    assert refusals == ["unreadable_file", "unreadable_file", None]
