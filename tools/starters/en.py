"""The English starter's texts."""

import csv
import html
import io
import json
import re
from collections.abc import Iterable, Iterator

from source import Source, common_voice, squad_paragraphs

STRAIGHT = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
MARKUP = re.compile(r"[\[\]*_=#~^`]|â€|Ã|&\w+;")
NO_APOSTROPHE = re.compile(r"(?i)\b(?:im|ive|(?:that|what|there)s|(?:you|they)re|(?:ca|do|does|did|is|was|have)nt)\b")
"""A keyboard should not learn the spellings that it is meant to correct."""
STOCK_NAMES = re.compile(
    r"\b(?:Tom|Mary|Sami|Layla|Fadil|Dania|Ziri|Rima|Yanni|Skura|Mennad|Baya|Algeri|Algiers|Berber|Kabyl|Amazigh)"
)
"""Tatoeba repeats these in a large share of its sentences."""
ASIDE = re.compile(r" ?\([^()]*\)")
GAP = re.compile(r"  | [,.;:]|\"\"|[()]|\b(?:of|is|about|to|at|the)\.")
"""What is left where a wiki template was removed."""
STUB = re.compile(
    r"is a (?:former )?(?:commune|municipality)|(?:city|town) (?:in|of) .* United States|may (?:refer|mean)"
)


def clean(texts: Iterable[str]) -> Iterator[str]:
    """Spell quotation marks and "I" as a keyboard does. Drop texts with markup, placeholders or broken characters."""
    for text in texts:
        text = html.unescape(text).translate(STRAIGHT)
        if not MARKUP.search(text) and not NO_APOSTROPHE.search(text):
            yield re.sub(r"(?<!\S)i(?=[ '])", "I", text)


def rows(data: bytes) -> Iterator[dict[str, str]]:
    return csv.DictReader(io.StringIO(data.decode(errors="replace"), newline=""), restval="")


def plain(data: bytes) -> Iterator[str]:
    return clean(data.decode().splitlines())


def chitchat(data: bytes) -> Iterator[str]:
    turns = (turn for chat in json.loads(data).values() for turn in chat["messages"])
    return clean(message["text"] for turn in turns for message in turn)


def self_dialogues(data: bytes) -> Iterator[str]:
    accepted = (row for row in rows(data) if not row.get("Reject") and row["AssignmentStatus"] != "Rejected")
    return clean(row.get(f"Answer.sentence{turn}", "") for row in accepted for turn in range(1, 21))


def topical(data: bytes) -> Iterator[str]:
    return clean(turn["message"] for chat in json.loads(data).values() for turn in chat["content"])


def personas(data: bytes) -> Iterator[str]:
    for row in rows(data):
        yield from clean(re.findall(r"(?m)^User \d: ([^()\n]*)$", row["Best Generated Conversation"]))


def tatoeba(sentences: Iterable[str]) -> Iterator[str]:
    return clean(sentence for sentence in dict.fromkeys(sentences) if not STOCK_NAMES.search(sentence))


def customers(data: bytes) -> Iterator[str]:
    """The customers' side, because the assistants' side repeats itself."""
    return clean(turn["utterance"] for chat in json.loads(data) for turn in chat["turns"] if turn["speaker"] == "USER")


def wikipedia(data: bytes) -> Iterator[str]:
    """Articles' whole paragraphs without their asides. A title with a colon is mostly a project page's."""
    for title, body in re.findall(r'(?s)<doc [^\n]*? title="([^\n]*)">\n[^\n]*\n(.*?)</doc>', data.decode()):
        if ":" not in title and not STUB.search(body[:200]):
            for paragraph in clean(ASIDE.sub("", ASIDE.sub("", body)).splitlines()):
                if paragraph[:1].isupper() and paragraph.endswith((".", '."')) and not GAP.search(paragraph):
                    yield paragraph


def campers(data: bytes) -> Iterator[str]:
    return clean(turn["text"] for chat in json.loads(data) for turn in chat["chat_logs"] if " " in turn["text"])


def squad(data: bytes) -> Iterator[str]:
    return clean(squad_paragraphs(data))


SOURCES = [
    Source(
        name="Chit-Chat Challenge",
        role="chat",
        repository="BYU-PCCL/chitchat-dataset",
        commit="ff8b113e06146003fc22c91202a03786297d1709",
        files=["chitchat_dataset/dataset.json"],
        licence="MIT",
        credit="Copyright (c) 2019 Perception, Control and Cognition Lab, Brigham Young University",
        read=chitchat,
        weight=2,
    ),
    Source(
        name="Self-dialogue Corpus",
        role="chat",
        repository="jfainberg/self_dialogue_corpus",
        commit="113a1b0ff10308f1227c13a4aaded9bc85577816",
        files=["corpus/*.csv"],
        licence="BSD-3-Clause",
        credit="Copyright (c) 2017; Joachim Fainberg, Ben Krause, Mihai Dobre and others, University of Edinburgh",
        read=self_dialogues,
    ),
    Source(
        name="Topical-Chat",
        role="chat",
        repository="alexa/Topical-Chat",
        commit="7c939229cbcf6f55f6977b341a5a2f2fe982d53f",
        files=["conversations/valid_*.json", "conversations/test_*.json"],
        licence="CDLA-Sharing-1.0",
        credit="Copyright Amazon.com, Inc. or its affiliates; Karthik Gopalakrishnan and others",
        read=topical,
    ),
    Source(
        name="Synthetic-Persona-Chat",
        role="chat",
        repository="google-research-datasets/Synthetic-Persona-Chat",
        commit="1f367a0f05d388ca96ebbbc9e5752ab19ac76510",
        files=["data/*_valid.csv", "data/*_test.csv"],
        licence="CC BY 4.0",
        credit="Google; Pegah Jandaghi, XiangHai Sheng, Xinyi Bai, Jay Pujara and Hakim Sidahmed",
        read=personas,
        weight=2,
    ),
    Source(
        name="Persuasion for Good",
        role="chat",
        repository="ohyj1002/persuasionforgood",
        commit="3fbc0df7bd2a081413cad6e6092e7c712efc26c4",
        files=["data/FullData/full_dialog.csv"],
        licence="Apache-2.0",
        credit="Xuewei Wang, Weiyan Shi, Richard Kim, Yoojung Oh, Sijia Yang, Jingwen Zhang and Zhou Yu",
        read=lambda data: clean(row["Unit"] for row in rows(data) if row["B4"] == "1"),
    ),
    Source(
        name="Schema-Guided Dialogue",
        role="chat",
        repository="google-research-datasets/dstc8-schema-guided-dialogue",
        commit="e852981ae34990f4358979625854259302feaa78",
        files=["train/dialogues_0[0124]?.json", "dev/dialogues_00?.json", "test/dialogues_00?.json"],
        licence="CC BY-SA 4.0",
        credit="Google; Abhinav Rastogi, Xiaoxue Zang, Srinivas Sunkara, Raghav Gupta and Pranav Khaitan",
        read=customers,
    ),
    Source(
        name="Tatoeba by word",
        role="chat",
        repository="koichincom/process-tatoeba",
        commit="d033d6984e91cabacc2cccada7a6e728c18c6a7a",
        files=["output/[_gjklnoquvwxyz].json"],
        licence="CC BY 2.0 FR",
        credit="Tatoeba's contributors (https://tatoeba.org); selection by koichincom",
        read=lambda data: tatoeba(sentence for examples in json.loads(data).values() for sentence in examples),
    ),
    Source(
        name="Tatoeba in LASER",
        role="chat",
        repository="facebookresearch/LASER",
        commit="74bc6ae7ffb7cba670fe0f428d0ede9f666fb821",
        files=["data/tatoeba/v1/*.eng"],
        licence="CC BY 2.0 FR",
        credit="Tatoeba's contributors (https://tatoeba.org); selection by Mikel Artetxe and Holger Schwenk",
        read=lambda data: tatoeba(data.decode().splitlines()),
        weight=2,
    ),
    common_voice(
        name="Common Voice",
        role="chat",
        files=["server/data/en/sentence-collector.txt"],
        read=plain,
    ),
    Source(
        name="Simple English Wikipedia",
        role="prose",
        repository="hudsonmiears/Automatic-Text-Selector",
        commit="8a9755705745e7980814ade707993bbd11cd8579",
        files=["extracted/*/wiki_*"],
        licence="CC BY-SA 3.0",
        credit="Simple English Wikipedia's contributors (https://simple.wikipedia.org)",
        read=wikipedia,
    ),
    Source(
        name="CaSiNo",
        role="test",
        repository="kushalchawla/CaSiNo",
        commit="2f6ed4a6a55110152a7699fbaa8150d6036314be",
        files=["data/split/casino_valid.json", "data/split/casino_test.json"],
        licence="CC BY 4.0",
        credit="Kushal Chawla, Jaysa Ramirez, Rene Clever, Gale Lucas, Jonathan May and Jonathan Gratch",
        read=campers,
    ),
    Source(
        name="XQuAD",
        role="test",
        repository="google-deepmind/xquad",
        commit="7d30520c717524000f0d9d2f9c10a069acd9d285",
        files=["xquad.en.json"],
        licence="CC BY-SA 4.0",
        credit="Mikel Artetxe, Sebastian Ruder and Dani Yogatama, after SQuAD; text by Wikipedia's contributors",
        read=squad,
    ),
]
