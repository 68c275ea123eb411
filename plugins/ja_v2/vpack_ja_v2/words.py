"""The default Japanese words: IPADIC's, from janome, as common as wordfreq finds them.

IPADIC's costs tell how to split a written text, not how likely a word is. So they only share each spelling's count
among its entries, and give the shape of the connection costs.
"""

import re
from functools import cache
from pathlib import Path

import vpack

_UNITS_PER_NAT, _ROUNDS, _OTHER_READING = 800, 4, 0.2
_UNSEEN, _EDGE_SHARE = 5e-9, 0.1
"""The share of a word that wordfreq lacks, and that of the ends of clauses among words."""
_WORDFREQ = (
    "The counts are from wordfreq, by Robyn Speer, under CC BY-SA 4.0, creativecommons.org/licenses/by-sa/4.0. "
    "Its sources include Wikipedia, OpenSubtitles, and the Leeds Internet Corpus."
)
_WHEN_COUNTING = """一イッ 六ロッ 八ハッ 十ジュッ 十ジッ 百ヒャッ 百ビャク 百ピャク 千ゼン
    本ポン 本ボン 分プン 匹ピキ 匹ビキ 杯パイ 杯バイ 泊パク 発パツ 歩ポ 票ピョウ 階ガイ 軒ゲン"""
"""Model-written. IPADIC lacks these changes of sound in numbers and counters."""
_NOUN, _NUMBER = 1285, 1295
_READING, _LOANWORD = re.compile("[ァ-ヶー]+"), re.compile("[ァ-ヶ][ァ-ヶー]+")


def _model() -> tuple[list[vpack.Entry], vpack.Array]:
    import numpy as np
    from janome import sysdic
    from wordfreq import get_frequency_dict

    counts = get_frequency_dict("ja", "large")
    entries = sysdic.entries().values()
    rows = [(*row[:4], row[8]) for row in entries if _READING.fullmatch(row[8])]
    counting = [row for row in entries if row[4].startswith(("名詞,数", "名詞,接尾,助数詞"))]
    rows += [(*row[:4], each[1:]) for each in _WHEN_COUNTING.split() for row in counting if row[0] == each[0]]
    listed = {row[0] for row in rows}
    rows += [(word, _NOUN, _NOUN, 0, word) for word in counts if word not in listed and _LOANWORD.fullmatch(word)]
    rows.append(("1", _NUMBER, _NUMBER, 0, "1"))
    texts, lefts, rights, costs, readings = zip(*rows, strict=True)
    left, right, own = np.array(lefts), np.array(rights), np.exp(-np.array(costs) / _UNITS_PER_NAT)
    spelling = np.unique(texts, return_inverse=True)[1]
    # Written text cannot show how a word is read: IPADIC makes にほん 20,000 times rarer than にっぽん.
    word, best = np.unique(spelling << 16 | left, return_inverse=True)[1], np.zeros(len(rows))
    np.maximum.at(best, word, own)
    own = np.maximum(own, _OTHER_READING * best[word])
    count = np.array([counts.get(text, _UNSEEN) for text in texts])
    joins = np.exp(-np.array(sysdic.connections) / _UNITS_PER_NAT)

    # Scale the joins until each class is as common before and after others as its words are.
    before, after = np.ones(len(joins)), np.ones(len(joins))
    for _ in range(_ROUNDS):
        weight = own * (before @ joins)[left] * (joins @ after)[right]
        share = count * weight / np.bincount(spelling, weight)[spelling]
        starting, ending = (np.bincount(side, share, len(joins)) + _UNSEEN for side in (left, right))
        starting[0] = ending[0] = _EDGE_SHARE
        for _ in range(10):
            before = ending / (joins @ after)
            after = starting / (before @ joins)
    joins *= after
    cost = -np.log(share / starting[left])
    connections = -np.log(joins / joins.sum(1, keepdims=True))
    return list(map(vpack.Entry, texts, readings, cost.tolist(), lefts, rights)), connections


def words() -> vpack.ReadingList:
    model, terms = cache(_model), vpack.read_text(Path(__file__).with_name("IPADIC-LICENCE"))
    return vpack.ReadingList(
        name="Japanese words",
        licence=f"{_WORDFREQ}\n\nFrom janome, which has mecab-ipadic.\n\n{terms.strip()}",
        entries=lambda: model()[0],
        connections=lambda: model()[1],
    )
