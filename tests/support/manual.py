"""The manual's pages, and the code in them."""

import re
import textwrap
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
GUIDES = sorted(ROOT.glob("docs/guide/*.md"))


class Block(NamedTuple):
    language: str
    code: str
    file: str | None
    """Where the sentence before it says to save it."""


def blocks(page):
    pattern = r"(?: as `(\S+)`:\n\n)?^( *)```(\w+)\n(.*?)^\2```"
    found = re.findall(pattern, (ROOT / page).read_text("utf-8"), re.DOTALL | re.MULTILINE)
    return [Block(language, textwrap.dedent(code), file or None) for file, _, language, code in found]


def code_in(page, language):
    return [block.code for block in blocks(page) if block.language == language]
