"""The Japanese starter's texts."""

import csv
import gzip
import html
import json
import re
from collections.abc import Iterator

from source import Source, common_voice, squad_paragraphs

MASKED = re.compile(r"＊|\*\*|[<＜]\w+[>＞]")
ASIDE = re.compile(r" ?[(（][^()（）]*[)）]")
CITATION = re.compile(r"[『』]|\d日。$")


def prose(text: str) -> Iterator[str]:
    """Whole sentences without their asides, which are mostly readings and dates."""
    for paragraph in ASIDE.sub("", ASIDE.sub("", text)).splitlines():
        if paragraph.rstrip().endswith("。"):
            yield paragraph


def plain(data: bytes) -> list[str]:
    return data.decode().splitlines()


def chat(data: bytes) -> Iterator[str]:
    dialogue = json.loads(data)
    nicknames = [name for name in dialogue["interlocutors"] if not name.isascii()]
    for utterance in dialogue["utterances"]:
        text = re.sub(r"[@＠]\S+\s+", "", utterance["text"])
        if not MASKED.search(text) and not any(name in text for name in ["@", "＠", *nicknames]):
            yield text


def hotels(data: bytes) -> list[str]:
    """Every other dialogue, because nearly all are about hotels, travel and food."""
    return [turn["text"] for line in data.splitlines()[::2] for turn in json.loads(line)["utterances"]]


def permissible(data: bytes) -> list[str]:
    return [row["sent"] for row in csv.DictReader(plain(data)) if row["label"] == "0"]


def squad(data: bytes) -> Iterator[str]:
    for paragraph in squad_paragraphs(data):
        yield from prose(paragraph.split("[SEP]")[-1])


def entities(data: bytes) -> Iterator[str]:
    for sentence in json.loads(data):
        yield from prose(sentence["text"])


def kyoto(data: bytes) -> Iterator[str]:
    for paragraph in data.decode().split("<par "):
        sentences = re.findall(r"<j>(.*。)</j>", paragraph)
        yield from prose(html.unescape("".join(sentences)))


def news(data: bytes) -> Iterator[str]:
    for row in plain(gzip.decompress(data))[1:]:
        sentences = prose(row.split("\t")[1].replace("  ", "\n").replace(" ", ""))
        yield "".join(line for line in sentences if not CITATION.search(line))


def seekers(data: bytes) -> list[str]:
    """The side that asks for a film. The other side quotes reviews and plots."""
    return [turn["text"] for dialogue in json.loads(data) for turn in dialogue["dialog"] if turn["speaker"] == "seeker"]


SOURCES = [
    Source(
        name="RealPersonaChat",
        role="chat",
        repository="nu-dialogue/real-persona-chat",
        commit="28d0b6b3865b29cabc26c230a2db37cdf315e937",
        files=["real_persona_chat/dialogues/*.json"],
        licence="CC BY-SA 4.0",
        credit="Sanae Yamashita, Koji Inoue, Ao Guo, Shota Mochizuki, Tatsuya Kawahara and Ryuichiro Higashinaka",
        read=chat,
    ),
    Source(
        name="Multi-Relational Multi-Party Chat Corpus",
        role="chat",
        repository="nu-dialogue/multi-relational-multi-party-chat-corpus",
        commit="e6e39cb896df88781c7a2e0451226a527c5f1e2e",
        files=["*/dialogues/*.json"],
        licence="CC BY-SA 4.0",
        credit="Taro Tsuda, Sanae Yamashita, Koji Inoue, Tatsuya Kawahara and Ryuichiro Higashinaka",
        read=chat,
    ),
    Source(
        name="Tanaka Corpus",
        role="chat",
        repository="odashi/small_parallel_enja",
        commit="312408a11c5fbcbc09443bebb18121f7efdcd61e",
        files=["train.ja", "dev.ja", "test.ja"],
        licence="CC BY 2.0 FR",
        credit="Yasuhito Tanaka and his students, and the Tatoeba Project; selection by Yusuke Oda",
        read=lambda data: plain(data.replace(b" ", b"")),
    ),
    common_voice(
        name="Common Voice",
        role="chat",
        files=["server/data/ja/sentence-collector.txt"],
        read=plain,
    ),
    Source(
        name="JCommonsenseMorality",
        role="chat",
        repository="Language-Media-Lab/commonsense-moral-ja",
        commit="1d232e86b0448a2686939a5e7bc1a3731637fe37",
        files=["data/data_*.csv"],
        licence="MIT",
        credit="Copyright (c) 2022 Masashi Takeshita",
        read=permissible,
    ),
    Source(
        name="Accommodation Search Dialog Corpus",
        role="chat",
        repository="megagonlabs/asdc",
        commit="f37d6575c73602adcb8ae3687520726793baa672",
        files=["data/vanilla/*.jsonl"],
        licence="CC BY 4.0",
        credit="Megagon Labs; Yuta Hayashibe",
        read=hotels,
    ),
    Source(
        name="JaQuAD",
        role="prose",
        repository="SkelterLabsInc/JaQuAD",
        commit="23f5d72cc273c49b35e2d9efe0f51757aa1770bd",
        files=["data/*.json"],
        licence="CC BY-SA 3.0",
        credit="Skelter Labs; text by Wikipedia's contributors",
        read=squad,
        weight=2,
    ),
    Source(
        name="JSQuAD",
        role="prose",
        repository="yahoojapan/JGLUE",
        commit="6f071c09316baae89c3d083a90985b4b1cb9968c",
        files=["datasets/jsquad-v1.3/valid-v1.3.json", "datasets/jsquad-v1.3/test-v1.3.json"],
        licence="CC BY-SA 4.0",
        credit="JGLUE, by Yahoo Japan and Waseda University's Kawahara Lab; text by Wikipedia's contributors",
        read=squad,
        weight=2,
    ),
    Source(
        name="Wikipedia NER dataset",
        role="test",
        repository="stockmarkteam/ner-wikipedia-dataset",
        commit="5e525c2132c0e87cce890b8b92639a0cf357c1f3",
        files=["ner.json"],
        licence="CC BY-SA 3.0",
        credit="Stockmark Inc.; text by Wikipedia's contributors",
        read=entities,
    ),
    Source(
        name="Wikinews",
        role="prose",
        repository="tm4roon/jawikinews-headline-dataset",
        commit="cfdf15830a6bd3f734cd4bdac3b7692e23825988",
        files=["full-articles/origin.tsv.gz"],
        licence="CC BY 2.5",
        credit="Japanese Wikinews's contributors; collected by tm4roon",
        read=news,
        weight=2,
    ),
    Source(
        name="Kyoto articles",
        role="prose",
        repository="venali/BilingualCorpus",
        commit="e5fcb65f2101efa7ab05ade551d97f6c5af6db7b",
        files=["wiki_corpus_2.01/*/*.xml"],
        licence="CC BY-SA 3.0",
        credit="Japanese-English Bilingual Corpus of Wikipedia's Kyoto Articles, NICT; Wikipedia's contributors",
        read=kyoto,
    ),
    Source(
        name="JMRD",
        role="test",
        repository="ku-nlp/JMRD",
        commit="a20b0a89b4cf6ce1db320039f6e27df10604bf4c",
        files=["data/valid.json", "data/test.json"],
        licence="CC BY-SA 4.0",
        credit="Takashi Kodama, Ribeka Tanaka and Sadao Kurohashi",
        read=seekers,
    ),
]
