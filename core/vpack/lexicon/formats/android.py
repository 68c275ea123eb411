"""Android's `.combined` word lists."""

import math
import re
from pathlib import Path

from vpack.io.text import numbered_lines
from vpack.lexicon.dictionary import Dictionary, bad_line, require_few_enough

_WORD = re.compile(r"word=(.+?),(?:.*,)?f=(\d{1,3})(?:,|$)")
_NATS_PER_STEP = 0.075
"""The format says that a step of f is a factor of 1.15. Against counts of English, real lists have half that slope."""


def read_android(path: Path, found: Dictionary) -> None:
    require_few_enough([path], " *word=")
    for number, line in numbered_lines(path):
        if (line := line.strip()).startswith(("#", "dictionary=", "bigram=", "shortcut=", "ngram=", "prev_word")):
            continue
        try:
            if not (match := _WORD.match(line)) or (frequency := int(match[2])) > 255:
                raise ValueError("is not a word with an f from 0 to 255")
            if ",not_a_word=true" in line:  # a misspelling, listed for the sake of its shortcut
                continue
            found.add(match[1], "", frequency and math.exp(_NATS_PER_STEP * frequency))
        except ValueError as error:
            raise bad_line(path, number, error, "` word=the,f=222`") from None
        if not frequency or ",possibly_offensive=true" in line or ",blacklisted=true" in line:
            found.blocked.append(match[1])
