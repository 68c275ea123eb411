"""Small lexicons, compiled as a build does."""

import vpack
from vpack.lexicon.compile import compile_lexicon
from vpack.lexicon.formats import read_dictionary
from vpack.lexicon.table import LexiconTable
from vpack.lexicon.words import Words

WORDS = Words(vpack.WordRules())


def compiled(folder, *sources, blocked=(), passages=(), language="en", **lexicon):
    """A source is a path, a `ReadingList`, or a dict of counts."""
    lists = (
        vpack.WordList(name="test", licence="", counts=each.copy) if isinstance(each, dict) else each
        for each in sources
    )
    words = Words(vpack.WordRules(), language)
    table = compile_lexicon(list(map(read_dictionary, lists)), blocked, vpack.Lexicon(**lexicon), words, passages).table
    (path := folder / f"{len(list(folder.iterdir()))}.table").write_bytes(table)
    return LexiconTable.map(path)
