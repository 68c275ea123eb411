"""Small lexicons, compiled as a build does."""

import vpack
from vpack.lexicon.compile import compile_lexicon
from vpack.lexicon.formats import read_dictionary
from vpack.lexicon.layouts import slips_of
from vpack.lexicon.table import LexiconTable
from vpack.lexicon.words import Words

WORDS = Words(vpack.WordRules())


def compiled(folder, *sources, blocked=(), passages=(), language="en", **lexicon):
    """A source is a path, or a dict of counts."""
    lists = (
        vpack.WordList(name="test", licence="", counts=each.copy) if isinstance(each, dict) else each
        for each in sources
    )
    slips = slips_of(vpack.Lexicon(**lexicon), WORDS, language)
    table = compile_lexicon(list(map(read_dictionary, lists)), blocked, slips, WORDS, passages).table
    (path := folder / f"{len(list(folder.iterdir()))}.table").write_bytes(table)
    return LexiconTable.map(path)
