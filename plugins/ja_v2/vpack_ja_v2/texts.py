"""The texts of the gates and fixtures. All are model-written, and none comes from a training set."""

from itertools import product
from pathlib import Path

import vpack

# The client's tests look for the first pool. Most others are what one reading could mean. They include an empty
# context, a pool of one, a candidate that starts another, and rare characters that fall back to bytes.
_POOLS = {
    ("コーヒーを", "のむ"): "飲む 買う 飲みたい",
    ("川に新しい", "はし"): "橋 箸 端",
    ("今日は朝からとても", "あつい"): "暑い 熱い 厚い 篤い",
    ("駅前で友達に", "あう"): "会う 合う 遭う 会うつもり",
    ("毎朝体温を", "はかる"): "測る 計る 図る 量る 諮る",
    ("また次の", "きかいに"): "機会に 機械に 器械に 奇怪に",
    ("工場の", "きかいが"): "機械が 機会が 器械が",
    ("風邪を早く", "なおしたい"): "治したい 直したい なおしたい",
    ("旅先で写真を", "とった"): "撮った 取った 採った 捕った 執った",
    ("ホテルの予約を", "かくにんします"): "確認します 確認しました 各任します",
    ("会議は午後三時", "いこう"): "以降 移行 意向 以降です",
    ("夕飯は焼いた", "さけ"): "𩸽 鮭 酒 さけ",
    ("新しいiPhone 16に", "かえた"): "替えた 変えた 帰った 蛙",
    ("どうもありがとう", "ございます"): "ございます",
    ("お誕生日おめでとう🎂また", "あした"): "明日 芦田 あした",
    ("", "きょうは"): "今日は 京は 教派 きょうは",
}

# The client's tests expect exactly twenty.
_PROMPTS = (
    *("今日は", "明日の朝", "ありがとう", "お疲れ", "よろしく", "すみませんが、", "駅の近くに", "週末は家族と"),
    *("私は毎日", "コーヒーを", "ホテルの予約を", "もしよければ", "昨日の夜、", "この本は", "雨が降って"),
    *("何時に", "それは", "電車が", "お昼ご飯は", "来週の予定を"),
)

# Where two tokenizers most often disagree: kana forms, combining marks, variants, bytes, spaces, control names.
_EDGE_CASES = (
    *("", " ", "  空白  ", "\u3000全角", "改行なし\u00a0空白", "タブ\t文字", "一行目\n二行目", "復帰\r\n改行", "\n"),
    *("<s></s>", "<unk><pad>", "<0x41>", "下線\u2581記号", "幅\u200bゼロ", "\ufeff先頭", "\ufffd", "\x7f"),
    *("がぎぐげご", "か\u3099き\u3099", "は\u309aん", "か゛は゜", "ｶﾞｷﾞｸﾞ", "ﾊﾟﾝ", "ヴァイオリン", "ゔ", "ゐゑヰヱ"),
    *("ぁぃぅっゃ", "ㇰㇱㇲ", "ヶ月", "々〆ゝゞ", "すごーーい", "〜～", "−－ー―", "・･", "ゟヿ"),
    *("𠮷野", "𩸽", "髙﨑", "葛\U000e0100飾", "\ufa19\u795e", "⼀⼆", "鬱麤", "㍿㌔㈱", "①Ⅳ½"),
    *("ＡＢＣ１２３", "iPhone", "café", "cafe\u0301", "3.14159", "2026年4月1日", "¥1,980", "〒100", "25℃"),
    *("「引用」『二重』", "（笑）", "……", "！？!?", 'a"b\\c', "(´・ω・`)", "https://example.com/道?q=1"),
    *("😀", "👍🏽", "👨\u200d👩\u200d👧", "🇯🇵", "❤\ufe0f", "1\ufe0f\u20e3", "简体字", "한국어", "\u1112\u1161\u11ab"),
    *("น้ำแข็ง", "नमस्ते", "مرحبا", "Привет"),
)
_TEMPLATES = ("{}", "これは{}", "{}です。", " {} と", "「{}」を入力")

# Everyday sentences: every combination of one part from each row.
_PARTS = (
    ("", "明日は", "週末に", "仕事のあとで", "天気がよければ、", "午後3時ごろ"),
    ("一人で", "友達と", "家族みんなで", "田中さんと", "ゆっくり", "久しぶりに"),
    ("映画を見", "ラーメンを食べ", "公園を散歩し", "温泉に入り", "コーヒーを飲み"),
    ("ます。", "たいな", "ませんか？", "ましょう！"),
)


def read_texts() -> vpack.FixtureTexts:
    passages = tuple(vpack.read_text(Path(__file__).with_name("passages.txt")).splitlines())
    readings = tuple(vpack.read_text(Path(__file__).with_name("readings.txt")).split())
    pools = tuple(vpack.Pool(context, tuple(texts.split()), reading) for (context, reading), texts in _POOLS.items())
    rows = [
        *(template.format(text) for text, template in product(_EDGE_CASES, _TEMPLATES)),
        *map("".join, product(*_PARTS)),
        *(pool.context + candidate for pool in pools for candidate in ("", *pool.candidates)),
        *passages,
    ]
    return vpack.FixtureTexts(
        tokenization=tuple(dict.fromkeys(rows)),
        scoring=pools,
        prompts=_PROMPTS,
        quality=passages,
        calibration_readings=readings,
    )
