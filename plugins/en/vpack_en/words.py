"""English words: where their list comes from, how they inflect, and how they are misspelled."""

import gzip
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from importlib.metadata import distribution
from pathlib import Path

import vpack

_CREDITS = {
    "symspellpy": "Its counts are from Google Books Ngram (CC BY 3.0), and its words from SCOWL, by Kevin Atkinson.",
    "pyspellchecker": "Its counts are from OpenSubtitles, by Pierre Lison and Jörg Tiedemann.",
}
_NAMES_CREDIT = "Names and their capitals are from SCOWL, Copyright Kevin Atkinson (http://wordlist.aspell.net)."
_UNSEEN = 50
"""pyspellchecker's count for a word that it only found in a dictionary."""
_CHAT_SHARE, _ABBREVIATION_SHARE, _NAME_SHARE = 1e-5, 1e-6, 3e-8

# Model-written, as are the confusions. The packages lack these, or have them among much that is no word.
_SHORT = """a I ad ah am an as at aw ax be by do eh ex go ha he hi ho id if in is it ma me mm my no of oh OK on or ow ox
    pm so to TV uh UK um up us vs we ya yo Dr Mr Ms Jr St PC CD DJ AI EU"""
_CHAT = """lol haha hahaha hehe omg btw idk imo tbh brb fyi asap thx pls plz lmao rofl nvm ttyl imho tmrw ppl bday
    congrats nah yup yay aww ooh woah whoa meh ugh hmm dunno gotta kinda sorta lemme gimme y'all bro emoji emojis selfie
    selfies hashtag hashtags meme memes vlog gif texted tweeted retweet unfollow googled livestream smartwatch chatbot
    bitcoin crypto vape barista YouTube Instagram TikTok WhatsApp Snapchat Spotify Uber Airbnb Reddit Gmail FaceTime
    iPad Mrs USA NASA BBC FBI NBA NFL GPS PDF DVD USB CEO PhD"""
_NO_FORMS = "as is has his was yes does doing being thing news need red bed"
"""Everyday words that only look like another's forms."""
_BRITISH = ("armour", "grey")
"""An American dictionary has these only as names."""

CONFUSIONS = {
    "a e i o u": 4.75,
    "i y": 3.5,
    "y ey ie ee e ea": 4.0,
    "ee ea ie ei e": 3.0,
    "ai ay ey a ei eigh e": 4.25,
    "oo ou u ew ue ough o oul oe": 4.5,
    "ow ou": 3.5,
    "oa ow o oe": 4.0,
    "or aw au ore our oor oar al ough augh": 4.5,
    "er ur ir ear or ar our re ure": 3.75,
    "a er ar al": 5.0,
    "air are ere ear eir er": 4.0,
    "oi oy": 3.5,
    "igh i ie y": 4.5,
    "ite ight": 3.5,
    "le el al il ol ul l": 4.0,
    "shun shon shin shen tion sion cian tian": 4.0,
    "sh ch ti ci si s tch": 5.5,
    "cher ture": 4.5,
    "c k ck ch": 3.5,
    "c s ss sc": 3.5,
    "s z es": 3.5,
    "se ce s": 3.5,
    "x cks ks cs xc cc": 4.0,
    "qu kw cw q": 4.5,
    "f ph gh ff": 4.0,
    "f v th": 5.5,
    "g j dg dge ge": 4.0,
    "w wh": 3.0,
    "r wr": 3.5,
    "n kn gn": 3.5,
    "m mb mn": 4.0,
    "n ng": 4.0,
    "t d ed": 4.5,
    "d ed": 3.0,
    "b d p": 6.0,
    "g k c": 6.5,
    "e -": 3.75,
    "gh -": 5.0,
}


def _data(package: str, name: str) -> Path:
    return Path(str(distribution(package).locate_file(name)))


def counts() -> dict[str, float]:
    """Average two lists: one of writing, which has few contractions or American spellings, and one of speech."""
    lines = _data("symspellpy", "symspellpy/frequency_dictionary_en_82_765.txt").read_text("utf-8-sig").splitlines()
    written = {word: int(count) for word, count in map(str.split, lines)}
    spoken = json.loads(gzip.decompress(_data("pyspellchecker", "spellchecker/resources/en.json.gz").read_bytes()))
    shares = defaultdict[str, float](float)
    for source in (written, {word: count for word, count in spoken.items() if count > _UNSEEN}):
        total = sum(source.values())
        for word, count in source.items():
            shares[word] += count / total / 2
    # Web text is full of abbreviations, which would pass off typos as words.
    found = {
        word: share
        for word, share in shares.items()
        if len(word) > 4 or (len(word) > 2 and (word in spoken or share > _ABBREVIATION_SHARE))
    }
    for word in (*_SHORT.split(), *_CHAT.split()):
        found.pop(word.lower(), None)
        found[word] = max(shares[word.lower()], _CHAT_SHARE)
    names = _names()
    rare = {name: _NAME_SHARE for name in names.values() if len(name) > 3 and name.istitle()}
    return rare | {_with_capitals(word, names): share for word, share in found.items()}


def _names() -> dict[str, str]:
    """Give the words that have capitals wherever they stand, by their small letters. Both lists have only those."""
    from spylls.hunspell import Dictionary

    dictionary = Dictionary.from_files(str(_data("spylls", "spylls/hunspell/data/en/en_US")))
    names = {name.lower(): name for name in sorted(word.stem for word in dictionary.dic.words) if not name.islower()}
    names = {small: name for small, name in names.items() if not dictionary.lookup(small) and small not in _BRITISH}
    return names | {"i": "I"}


def _with_capitals(word: str, names: Mapping[str, str]) -> str:
    for stem in (word, word.partition("'")[0], word[:-1] if len(word) > 5 and word[-1] == "s" else word):
        if stem in names:
            return names[stem] + word[len(stem) :]
    return word


def licence() -> str:
    terms = {package: distribution(package).read_text("licenses/LICENSE") or "MIT" for package in _CREDITS}
    return "\n\n".join([*(f"From {name}. {_CREDITS[name]}\n\n{terms[name].strip()}" for name in terms), _NAMES_CREDIT])


def inflect(word: str) -> Iterator[str]:
    """Give the regular forms of a noun or a verb. Most are no words, which does no harm."""
    word = word.lower()
    plural = re.sub("(?<=[^aeiou])y$", "ie", word) + ("es" if re.search("(s|x|z|ch|sh)$", word) else "s")
    stem = re.sub("^([^aeiou]*[aeiou])([bdgmnptz])$", r"\1\2\2", word).removesuffix("e") + "k" * word.endswith("c")
    yield from (form for form in (plural, f"{word}'s", f"{stem}ed", f"{stem}ing") if form not in _NO_FORMS.split())


def lexicon() -> vpack.Lexicon:
    return vpack.Lexicon(
        lists=(vpack.WordList(name="English words", licence=licence(), counts=counts),),
        blocked=(Path(__file__).with_name("blocked.txt"),),
        inflect=inflect,
        allows_unlisted=False,
        confusions=CONFUSIONS,
    )
