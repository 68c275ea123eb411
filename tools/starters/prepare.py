"""Make a starter's training text: `python tools/starters/prepare.py LANG CLONES OUTPUT`.

CLONES holds each source's repository as OWNER/NAME. OUTPUT gets LANG/ROLE/NAME.txt, a message on each line.
"""

import fnmatch
import importlib
import re
import subprocess
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from source import Source

OFFENSIVE = "LDNOOBW/List-of-Dirty-Naughty-Obscene-and-Otherwise-Bad-Words", "5faf2ba42d7b1c0977169ec3611df25a3c08eb13"
HARMLESS = """
    いたずら エスコート カント グロ しばり スリット なめ ハードコア ファンタジー フック ホモ ラバー ローター 嫌い
    支配 女の子 女子高生 人種 挿入 脱衣 奴隷 縛り 噴出 誘惑 両性 宦官 ディック アナル デブ
    13. 13点 九游 刚度 成人 激情 私服 老二 祖宗 靠北 靠背 妈的 他妈 你妈 娘的 性交 性爱 性器 日你 日批 老母 口交
""".split()  # noqa: SIM905
"""Listed words that are mostly innocent, or mostly occur inside innocent ones."""
ALSO_OFFENSIVE = {
    "en": r"fuck|shit|\b(?:damn\w*|crap\w*|piss\w*|retard\w*|wtf|lmf?ao|dumbass|badass)\b",
    "ja": "死ね|キチガイ|きちがい|気違い|クソ|ちんちん|ガイジ|支那人|土人|アナル(?!コ)",
    "zh": "他妈的|你妈的|(?<![妈爸姑姨舅大])妈的|卧槽|我操|尼玛|去死|王八蛋|混蛋|脑残|弱智|黑鬼|支那人",
}
CONTACT = re.compile(r"https?:|www\.|\w@\w|\d{3,4}-\d{3,4}-?\d{4}|\d{8}|[\x00-\x1f\x7f-\x9f\ufffd<>{}|\\]")
CJK = "\u3000-\u30ff\u3400-\u9fff\uff00-\uffef"
SENTENCE = re.compile(r".+?(?:[。！？][」』”）]*|[.!?] (?=[A-Z])|$)")
LONGEST = {"en": 300, "ja": 100, "zh": 80}
"""A longer paragraph is cut between sentences, to about 60 tokens."""
REPEATS = 50
"""How often a short message may occur: that a greeting is common is worth learning. A longer one occurs once."""
SHARED_RUN = {"zh": 12}
"""The Chinese extracts of Wikipedia overlap, so a line goes if it shares so many characters with a test text."""
EVERYDAY_WEIGHT = 15
"""The public texts have few messages between people who know each other, so some model-written ones are added."""


def git(repository: Path, *arguments: str) -> bytes:
    return subprocess.run(["git", "-C", repository, *arguments], check=True, capture_output=True).stdout


def texts(source: Source, clones: Path) -> Iterator[str]:
    repository = clones / source.repository
    for path in git(repository, "ls-tree", "-rz", "--name-only", source.commit).decode().split("\0"):
        if any(fnmatch.fnmatch(path, pattern) for pattern in source.files):
            yield from source.read(git(repository, "show", f"{source.commit}:{path}"))


def lines(text: str, lang: str) -> Iterator[str]:
    """Spell a text as a keyboard would, and cut it to the length of messages."""
    text = " ".join(unicodedata.normalize("NFC", text).split())
    if lang != "en":
        text = re.sub(f" (?=[{CJK}])|(?<=[{CJK}]) ", "", text)
        marks = "?!,:;" if lang == "zh" else "?!"
        text = re.sub(f"(?<=[{CJK}])[{marks}]+", lambda run: "".join(chr(ord(mark) + 0xFEE0) for mark in run[0]), text)
    line = ""
    for sentence in SENTENCE.findall(text):
        if line and len(line + sentence) > LONGEST[lang]:
            yield line.strip()
            line = ""
        line += sentence
    yield line.strip()


def offensive(lang: str, clones: Path) -> re.Pattern[str]:
    def listed(code: str) -> list[str]:
        words = git(clones / OFFENSIVE[0], "show", f"{OFFENSIVE[1]}:{code}").decode().lower().split("\n")
        return [re.escape(word) for word in map(str.strip, words) if len(word) > 1 and word not in HARMLESS]

    if lang == "en":
        return re.compile(rf"\b(?:{'|'.join(listed('en'))})(?:e?s|ed|ing|ers?)?\b|{ALSO_OFFENSIVE[lang]}")
    return re.compile("|".join([ALSO_OFFENSIVE[lang], *(word for word in listed(lang) if not word.isascii())]))


def runs(line: str, lang: str) -> set[str]:
    length = SHARED_RUN.get(lang)
    return {line[at : at + length] for at in range(len(line) - length + 1)} if length else set()


def main(lang: str, clones: Path, output: Path) -> None:
    sources: list[Source] = importlib.import_module(lang).SOURCES
    blocked, seen, tested = offensive(lang, clones), Counter[str](), set[str]()
    for source in sorted(sources, key=lambda source: source.role != "test"):
        kept, dropped = [], 0
        for line in (line for text in texts(source, clones) for line in lines(text, lang)):
            is_short = len(line) <= LONGEST[lang] // 10 and source.role == "chat"
            if len(line) < 2 or seen[line] >= (REPEATS if is_short else 1) or CONTACT.search(line):
                continue
            if source.role == "test":
                tested |= runs(line, lang)
            elif not tested.isdisjoint(runs(line, lang)):
                continue
            if blocked.search(line.lower()):
                dropped += 1
            elif source.role != "test" or len(line) > LONGEST[lang] // 10:
                kept.append(line)
                seen[line] += 1
        path = output / lang / source.path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(kept) + "\n", encoding="utf-8")
        print(f"{path}: {len(kept):,} lines, {path.stat().st_size / 1e6:.1f} MB; {dropped:,} offensive lines dropped")
    everyday = Path(__file__).with_name(f"everyday_{lang}.txt").read_bytes()
    (output / lang / "everyday.txt").write_bytes(everyday * EVERYDAY_WEIGHT)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
