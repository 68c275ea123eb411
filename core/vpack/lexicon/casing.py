"""Letter case in a language: Unicode's mappings, with its rules for Turkish and CLDR's for Greek and Dutch."""

import re
import unicodedata

_TURKIC = ("tr", "az", "crh", "gag")
_GREEK = re.compile("[\u0370-\u03ff\u1f00-\u1fff]")
_GREEK_ACCENTS = dict.fromkeys(map(ord, "\u0300\u0301\u0313\u0314\u0342"))
_GREEK_HIATUS = re.compile("[άέόύ]ι|[άέήό]υ", re.IGNORECASE)


class Casing:
    """Each method maps a character at a time, but for Greek's diaeresis, so that tables can stand in for it."""

    def __init__(self, language: str) -> None:
        self.code = code = re.split("[-_]", language.lower())[0]
        """The language's, without a region or a script."""
        self.is_turkic = code in _TURKIC
        self.digraph = "IJ" * (code == "nl")
        """Two letters that take a capital together."""
        self.language = "tr" if self.is_turkic else code * bool(self.digraph)
        """One that has the same rules."""
        self._up = str.maketrans("i", "İ") if self.is_turkic else {}
        self._down = str.maketrans("İI", "iı") if self.is_turkic else str.maketrans("İ", "i")

    def lower(self, text: str) -> str:
        return "".join(map(str.lower, text.translate(self._down)))

    def title(self, text: str) -> str:
        """Write each letter as it would start a name."""
        return "".join(map(str.title, text.translate(self._up)))

    def upper(self, text: str) -> str:
        """Write a whole word in capitals, where Greek has no accents."""
        text = _GREEK_HIATUS.sub("\\g<0>\u0308", text)  # a diaeresis parts the vowels that the accent did: ΜΑΪΟ
        bare = _GREEK.sub(lambda letter: unicodedata.normalize("NFD", letter[0]).translate(_GREEK_ACCENTS), text)
        return bare.replace("և", "եվ").translate(self._up).upper()

    def is_capital(self, character: str) -> bool:
        return character != character.lower()

    def is_small(self, character: str) -> bool:
        """Say whether a letter shows that the caps lock is off. A keyboard may give ß with it on."""
        return unicodedata.category(character) in ("Ll", "Lo") and character != "ß"
