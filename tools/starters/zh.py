"""Simplified Chinese texts. Needs the `opencc` package."""

import io
import json
import re
import zipfile
from collections.abc import Iterable

from opencc import OpenCC

from source import Source, common_voice, squad_paragraphs

T2S, S2T, TW2S, TW2SP = (OpenCC(name).convert for name in ("t2s", "s2t", "tw2s", "tw2sp"))
MAINLAND = str.maketrans("「」『』妳牠祂０１２３４５６７８９", "“”‘’你它他0123456789")
HOLES = re.compile(r"（[^（）\u4e00-\u9fff]*）|（[，；、 ][^（）]*）|（[^（）]*[，；：]）")
"""Brackets that a removed template left empty or half empty, or that hold no Chinese."""
ZHE = re.compile("(?<=[随有接味在穿试沿绕志演带看跟朝向表含伴持对藏坐拿等活睡想])著(?![名作称述书])")
ZHU = re.compile("(?<=显)着|(?<![随有接表])着(?=作(?![为用])|名的)")


def mainland(text: str) -> str:
    """Mend what OpenCC leaves: quotation marks, pronouns, and 著 for 着 or the reverse."""
    return ZHU.sub("著", ZHE.sub("着", text)).translate(MAINLAND)


def simplified(text: str) -> str:
    """Wikipedia mixes both scripts in a line, and Taiwan's rules would spoil the Simplified part (么, 显著)."""
    return mainland(text if T2S(text) == text else TW2S(S2T(text)))


def paragraphs(text: str) -> Iterable[str]:
    """Leave out headings, lists, formulas and markup."""
    for line in text.split("\n"):
        if line.strip().endswith("。") and not re.search(r"formula_|codice_|-\{|\[\[|''|==|&\w+;|^[*#:;!]", line):
            yield simplified(HOLES.sub("", line))


def wikipedia(data: bytes) -> Iterable[str]:
    return (line for article in data.splitlines() for line in paragraphs(json.loads(article)["text"]))


def squad(data: bytes) -> Iterable[str]:
    return (HOLES.sub("", paragraph) for paragraph in squad_paragraphs(data))


def plain(data: bytes) -> Iterable[str]:
    return map(simplified, data.decode().replace("▁", "").splitlines())


def tatoeba(data: bytes) -> Iterable[str]:
    return (simplified(row.split("\t")[-1]) for row in data.decode().splitlines())


def kdconv(data: bytes) -> Iterable[str]:
    return (turn["message"] for dialogue in json.loads(data) for turn in dialogue["messages"])


def crosswoz(data: bytes) -> Iterable[str]:
    archive = zipfile.ZipFile(io.BytesIO(data))
    dialogues = json.loads(archive.read(archive.namelist()[0]))
    return (turn["content"] for dialogue in dialogues.values() for turn in dialogue["messages"])


def xpersona(data: bytes) -> Iterable[str]:
    return (turn for chat in json.loads(data) for pair in chat["dialogue"] for turn in pair)


SOURCES = [
    Source(
        name="Tatoeba",
        role="chat",
        repository="Roxaleen/hsk-annotated-corpus",
        commit="a9d25b68222d2fdf047de12937aa9f832de6bd8b",
        files=["data/raw/sentences/tatoeba_cmn_sentences.tsv"],
        licence="CC BY 2.0 FR",
        credit="Contributors of the Tatoeba Project (tatoeba.org)",
        read=tatoeba,
        weight=2,
    ),
    common_voice(
        name="Common Voice",
        role="chat",
        files=["server/data/zh-CN/cn.txt", "server/data/zh-CN/se*.txt", "server/data/zh-TW/se*.txt"],
        read=plain,
        weight=2,
    ),
    Source(
        name="KdConv",
        role="chat",
        repository="thu-coai/KdConv",
        commit="653db76432de09a004ba708a68f8bbd5500e6bec",
        files=["data/*/dev.json", "data/*/test.json"],
        licence="Apache-2.0",
        credit='Hao Zhou and others, "KdConv", ACL 2020',
        read=kdconv,
    ),
    Source(
        name="CrossWOZ",
        role="chat",
        repository="thu-coai/CrossWOZ",
        commit="df82c9fdff91b9b130f2d6b89110d3870ba6260e",
        files=["data/crosswoz/val.json.zip", "data/crosswoz/test.json.zip"],
        licence="Apache-2.0",
        credit='Qi Zhu and others, "CrossWOZ", TACL 2020',
        read=crosswoz,
    ),
    Source(
        name="Wikipedia 2019",
        role="prose",
        repository="Cao1014/Chinese_Wiki_GPT2",
        commit="3a11a67fcba456fb0605a478f7e4804bd05f94d5",
        files=["data/wiki_zh/AA/wiki_*"],
        licence="CC BY-SA 3.0",
        credit="Chinese Wikipedia contributors",
        read=wikipedia,
    ),
    Source(
        name="Wikipedia sample",
        role="prose",
        repository="p208p2002/BPE-tokenizer-from-zh-wiki",
        commit="75b7adfa6fdd38da8fb5209fdf80678969fbe69d",
        files=["data/corpus.sample.txt"],
        licence="CC BY-SA 4.0",
        credit="Chinese Wikipedia contributors",
        read=lambda data: paragraphs(data.decode()),
    ),
    common_voice(
        name="Common Voice Wikipedia",
        role="prose",
        files=["server/data/zh-CN/wiki.zh-cn.txt"],
        read=plain,
    ),
    Source(
        name="CPP",
        role="prose",
        repository="kakaobrain/g2pM",
        commit="170526efad0a3ef9b55a9ad4579f73218f9be06c",
        files=["data/dev.sent", "data/test.sent"],
        licence="CC BY-SA 3.0",
        credit='Chinese Wikipedia contributors; Kyubyong Park and Seanie Lee, "g2pM", Interspeech 2020',
        read=plain,
    ),
    Source(
        name="CMRC 2018",
        role="prose",
        repository="ymcui/cmrc2018",
        commit="c0eb1b6ba219847457e6af3180da722bbeb656af",
        files=["squad-style-data/cmrc2018_dev.json", "squad-style-data/cmrc2018_trial.json"],
        licence="CC BY-SA 4.0",
        credit="Chinese Wikipedia contributors; Yiming Cui and others, CMRC 2018, EMNLP 2019",
        read=squad,
    ),
    Source(
        name="DRCD",
        role="prose",
        repository="DRCKnowledgeTeam/DRCD",
        commit="b944790de5af02c5fbb7cd9cb1473d27d169eebf",
        files=["DRCD_dev.json", "DRCD_test.json"],
        licence="CC BY-SA 3.0",
        credit="Chinese Wikipedia contributors; Delta Reading Comprehension Dataset, Delta Electronics",
        read=lambda data: (mainland(TW2SP(text)) for text in squad(data)),
    ),
    Source(
        name="XPersona",
        role="test",
        repository="HLTCHKUST/Xpersona",
        commit="1da049a1bbf3b01548f98cc23ba75ef871416e50",
        files=["dataset/Zh_persona_split_*_human_annotated.json"],
        licence="MIT",
        credit="XPersona, Copyright (c) 2020 CAiRE",
        read=xpersona,
    ),
    Source(
        name="XQuAD",
        role="test",
        repository="google-deepmind/xquad",
        commit="7d30520c717524000f0d9d2f9c10a069acd9d285",
        files=["xquad.zh.json"],
        licence="CC BY-SA 4.0",
        credit="Mikel Artetxe, Sebastian Ruder and Dani Yogatama, XQuAD, ACL 2020",
        read=squad,
    ),
    Source(
        name="UD Chinese GSDSimp",
        role="test",
        repository="UniversalDependencies/UD_Chinese-GSDSimp",
        commit="eb3aed31ebb170897405ee5cd1db83a1a0b11864",
        files=["*-dev.conllu", "*-test.conllu"],
        licence="CC BY-SA 4.0",
        credit="Universal Dependencies contributors; text by Wikipedia's contributors",
        read=lambda data: re.findall("(?m)^# text = (.*)", data.decode()),
    ),
]
