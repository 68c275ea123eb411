import vpack
from vpack.inference.partial_characters import partial_characters
from vpack.lexicon.words import Words


def test_answers_are_shared_only_where_the_word_rules_are_equal():
    def under(**rules):
        return partial_characters(Words(vpack.WordRules(**rules), "en"))

    cross, han = "┼".encode()[:2], "語".encode()[:2]
    assert under() is under()
    assert (under().may_continue("a", cross), under(characters="┼").may_continue("a", cross)) == (False, True)
    assert (under().may_continue("a", han), under(unspaced=()).may_continue("a", han)) == (False, True)
