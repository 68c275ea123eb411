"""Pinyin, kana and romaji as people type them, on small model-written dictionaries."""

import random

import pytest

import vpack
from support.swift import hard_strings
from vpack_ja_v2.kana import RULES as KANA
from vpack_zh_v1.pinyin import RULES as PINYIN

_CHINESE = """中国 zhong guo 3, 中 zhong 4, 重 zhong 5, 国 guo 4, 先 xian 3, 西安 xi'an 4, 西 xi 4, 安 an 4,
    绿色 lǜ sè 4, 虐 nue 5, 旅行 lv3 xing2 4, 天气 tianqi 3, 田七 tian qi 7, 天 tian 4, 田 tian 5, 气 qi 5,
    很好 hen hao 3, 上海 shang hai 5, 局 ju 4, T恤 t xu 5, 笨蛋 ben dan 3, 本 ben 4, 笨 ben 5, 蛋 dan 4,
    北京 Bei3jing1 4, 吕布 Lu:3 bu0 5, 一会儿 yi hui er 4"""
_JAPANESE = """今日 きょう 3, は は 2, 天気 テンキ 3, 天 てん 4, 切手 きって 4, 本 ほん 3, 骨 ほね 5,
    記念 きねん 3, 禁煙 きんえん 4, こんにちは こんにちは 3, 抹茶 まっちゃ 4, 新聞 しんぶん 4, 円 えん 3,
    コーヒー こーひー 4, 学校 がっこう 4, 年 ねん 3, 今夜 こんや 4"""
CHINESE, JAPANESE = _CHINESE.split(","), _JAPANESE.split(",")


def texts(found):
    return [each.text + f"/{each.rest}" * bool(each.rest) for each in found]


def test_pinyin(converter):
    expected = {
        "中国": "zhongguo zhong'guo zhongguo' zg zhg zhongg zguo zhonggu",
        "中": "zhon zho zh",
        "先": "xian",
        "西安": "xi'an xi’an",
        "绿色": "lvse lüse ls",
        "旅行": "lvxing",
        "虐": "nve nue",
        "上海": "sh",
        "北京": "beijing",
        "吕布": "lvbu",
        "一会儿": "yihuir yihuier",
        "局": "ju jv",
        "中国天气很好": "zhongguotianqihenhao zgtqhh zhonggtianqhenh",
        "上海天气": "shtq",
        "T恤": "txu",
        "3天,ATM😀": "3tian,ATM😀",
        "v'": "v'",
    }
    convert = converter(CHINESE, PINYIN).convert
    found = {keys: convert(keys)[0].text for group in expected.values() for keys in group.split()}
    assert found == {keys: text for text, group in expected.items() for keys in group.split()}
    assert convert("xi an")[0].text == "西安"
    assert "西安" in texts(convert("xian"))
    assert "先" not in texts(convert("xi'an"))


def test_kana_and_romaji(converter):
    expected = {
        "今日は天気": "きょうはてんき キョウハテンキ kyouhatenki kyouhatennki kyouhatenk きょうはてんk ｷｮｳﾊﾃﾝｷ",
        "学校": "gakkou ｶﾞｯｺｳ か\u3099っこう",
        "切手": "kitte kixtute",
        "本": "hon honn hon'",
        "記念": "kinen",
        "禁煙": "kin'en kinnen",
        "こんにちは": "konnichiha konnnitiha",
        "抹茶": "matcha maccha mattya",
        "新聞": "shimbun sinbun",
        "コーヒー、本。": "ko-hi-,hon.",
        "300円": "さんびゃくえん 300en",
        "2024年": "にせんにじゅうよねん",
        "20日": "はつか",
        "今夜": "konya",
        "0123456789" * 3: "0123456789" * 3,
        "3.5円": "3.5en",
        "NHKは": "NHKha",
    }
    convert = converter(JAPANESE, KANA).convert
    found = {keys: convert(keys)[0].text for group in expected.values() for keys in group.split()}
    assert found == {keys: text for text, group in expected.items() for keys in group.split()}
    assert {"てんき", "テンキ", "tenki"} <= {*texts(convert("tenki", count=10))}
    assert {"てんk", "テンk"} <= {*texts(convert("tenk", count=10))}
    assert {"123", "１２３", "一二三"} <= {*texts(convert("123", count=12))}
    assert [text for text in texts(convert("ごひゃくごじゅう", count=20)) if text.isdecimal()] == ["550"]
    assert "ピカチュウは" in texts(convert("pikachuuha"))


def test_words_for_the_start_follow_the_sentences_and_say_what_they_leave(converter):
    convert = converter(CHINESE, PINYIN).convert
    found = convert("tian'qihenhao", count=9)
    assert texts(found)[0] == "天气很好"
    assert texts(found)[-4:] == ["天气/henhao", "田七/henhao", "天/qihenhao", "田/qihenhao"]
    assert (found[-1].used, found[-1].reading, found[0].used, found[0].reading) == (5, "tian", 13, "tian qi hen hao")
    assert texts(convert("tianqihenhao", count=3))[-1] == "天气/henhao"
    assert (texts(convert("tianqihenhao", count=1)), texts(convert(""))) == (["天气很好"], [])
    assert texts(convert("2024tian"))[-1] == "2024/tian"


def test_every_word_of_a_reading_can_be_reached(converter):
    characters = [chr(0x4E00 + at) for at in range(300)]
    entries = [f"{each} yi {3 + min(at, 60) / 8}" for at, each in enumerate(characters)]
    found = converter(entries, PINYIN).convert("yi", count=400)
    assert [text for text in texts(found) if text != "yi"] == characters


@pytest.mark.parametrize(("entries", "rules"), [(CHINESE, PINYIN), (JAPANESE, KANA)], ids=["zh", "ja"])
def test_nothing_typed_is_dropped(converter, entries, rules):
    convert, rng = converter(entries, rules, weight=0.5).convert, random.Random(0)
    spelled = {*"".join(each.keys for each in rules.syllables), *rules.same, *rules.separators}
    for typed in (text[:12] for text in hard_strings(14, ["zhongguo'tianqi kyouhatenki"])):
        found = convert(typed, rng.choice(["", "the\n\ud800 cat"]), 6)
        assert found[0].used == len(typed)
        assert len({(each.text, each.used) for each in found}) == len(found) <= 6
        for each in found:
            assert each.text
            assert typed[each.used :] == each.rest
        left = iter(found[0].text)
        assert all(key in left for key in typed if key not in spelled), typed


def test_a_users_words_and_picks(converter):
    mine = vpack.UserWords()
    convert = converter(CHINESE, PINYIN, user_words=mine).convert
    picked = convert("tq")[1]
    mine.learn(picked.text, picked.reading)
    assert [convert(keys)[0].text for keys in ("tianqi", "tq", "tian")] == ["田七", "田七", "天"]
    for _ in range(3):
        mine.learn("天气")
    assert texts(convert("tianqi"))[:2] == ["天气", "田七"]
    mine.add("张珺", reading="zhangjun")
    mine.add("me@example.com", reading="yx")
    assert [convert(keys)[0].text for keys in ("zhangjunhenhao", "zj", "yx")] == ["张珺很好", "张珺", "me@example.com"]
    mine.forget("张珺")
    mine.block("天气")
    assert not any(
        "天气" in text or "珺" in text for keys in ("tianqihenhao", "zj") for text in texts(convert(keys, count=20))
    )


def test_a_picked_sentence_comes_first_and_hides_no_other(converter):
    convert = converter(CHINESE, PINYIN, user_words=(mine := vpack.UserWords())).convert
    first, second, *_ = convert(keys := "zhongguotianqihenhao" * 3)
    mine.learn(second.text, keys)
    assert texts(convert(keys))[:2] == [second.text, first.text]


def test_a_shortcut_need_not_be_a_reading(converter):
    convert = converter(JAPANESE, KANA, user_words=(mine := vpack.UserWords())).convert
    for text, keys in (("東京都港区", "addr"), ("笑", "w"), ("二番目", "hon2")):
        mine.add(text, keys)
        assert convert(keys)[0].text == text


def test_a_users_word_wins_in_a_sentence_though_the_model_never_saw_it(converter):
    (mine := vpack.UserWords()).add("渡邉", reading="わたなべ")
    own = converter(["the わた 6", "cat なべ 6", "s は 2"], KANA, 0.7, user_words=mine)
    assert own.convert("watanabeha")[0].text == "渡邉s"


def test_blocked_words_are_neither_listed_nor_put_together(converter):
    def found(**keywords):
        convert = converter(CHINESE, PINYIN, blocked=["笨蛋"], **keywords).convert
        return " ".join(text for keys in ("bendan", "bd", "bendanhenhao") for text in texts(convert(keys, count=20)))

    (mine := vpack.UserWords()).add("笨蛋")
    assert "笨蛋" not in found()
    assert "本蛋" in found()
    assert found(allow_offensive=True).startswith("笨蛋")
    assert found(user_words=mine).startswith("笨蛋")


@pytest.mark.parametrize(("reading", "count", "message"), [("a", 0, "1 to 1,000"), ("\ud800", 5, "not valid Unicode")])
def test_a_bad_request_is_refused(converter, reading, count, message):
    with pytest.raises(vpack.InputError, match=message):
        converter(CHINESE, PINYIN).convert(reading, count=count)
