"""The compiled trie against a dict, and its search against an edit distance to every word."""

import math
from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.lexicons import WORDS, compiled
from vpack.cases.metrics import edit_distance
from vpack.lexicon import typos as costs
from vpack.lexicon.trie import UNIT, GrowingTrie
from vpack.lexicon.typos import Typos

NEAR = {"a": "s", "s": "ad", "d": "s", "o": ""}
keys = st.text("asdo", min_size=1, max_size=4)
counts = st.dictionaries(keys, st.integers(1, 9), min_size=1, max_size=8)


@pytest.fixture(scope="module")
def table_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    return lambda *sources, **options: compiled(folder, *sources, **options)


def distance(typed, meant):
    """The cheapest way to get the typed keys from the meant ones, by the rules of docs/reference/lexicon.md."""

    @cache
    def rest(i, j):
        key, wanted, first = typed[i : i + 1], meant[j : j + 1], costs.FIRST_KEY * (i == 0 and meant[:j][-1:] in " ")
        ways = [0] if not (key or wanted) else [math.inf]
        if wanted == " ":
            ways.append(costs.MISSING_SPACE + rest(i, j + 1) if key else math.inf)
        elif wanted:
            ways.append(first + (costs.MISSING_DOUBLE if meant[:j][-1:] == wanted else costs.MISSING) + rest(i, j + 1))
        if key:
            beside = any(other in NEAR[key] for other in typed[:i][-1:] + typed[i + 1 : i + 2])
            extra = costs.EXTRA_DOUBLE if typed[:i][-1:] == key else costs.EXTRA_NEIGHBOUR if beside else costs.EXTRA
            ways.append(first + extra + rest(i + 1, j))
        if key and wanted.strip():
            other = first + (costs.NEIGHBOUR if wanted in NEAR[key] else costs.OTHER_KEY)
            ways.append((key != wanted) * other + rest(i + 1, j + 1))
        if len(pair := typed[i : i + 2]) == len(set(pair)) == 2 and pair[::-1] == meant[j : j + 2]:
            ways.append(first + costs.SWAP + rest(i + 2, j + 2))
        for one, other in (("o", "aa"), ("aa", "o")):
            if typed.startswith(one, i) and meant.startswith(other, j):
                ways.append(first + 3 * UNIT + rest(i + len(one), j + len(other)))
        return min(ways)

    return rest(0, 0)


@given(words=counts, typed=keys)
def test_the_search_finds_what_a_comparison_with_every_word_does(table_of, words, typed):
    table = table_of(words, layout=("asd",), confusions={"o aa": 3})
    rarity = {word: table.words.lookup(word)[0].cost for word in words}
    rarity |= {f"{one} {other}": rarity[one] + rarity[other] for one in words for other in words}
    near = {text: cost for text in rarity if (cost := distance(typed, text)) <= 44 + 20 * len(typed)}
    best = min((cost + rarity[text] for text, cost in near.items()), default=0)
    expected = {text: cost for text, cost in near.items() if cost + rarity[text] <= best + costs.BEAM}
    for text, cost in expected.items():
        is_lone = " " not in text and edit_distance(typed, text) == 1
        expected[text] = (min(cost, math.ceil(costs.LONE + (cost - costs.LONE) / 3)) if is_lone else cost) / UNIT
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(costs, "WIDTH", 10_000)
        found = Typos(typed, WORDS, table.slips).words(table.words, 1000)
    assert dict(found) == expected
    assert (order := [near[match.text] + rarity[match.text] for match in found]) == sorted(order)


@given(words=st.dictionaries(st.from_regex("[aAé𐐨][aAé'b]{0,3}", fullmatch=True), st.integers(1, 999), min_size=1))
def test_a_table_holds_each_word_with_its_share_as_a_trie_in_memory_does(table_of, words):
    mapped, growing = table_of(words).words, GrowingTrie()
    for word, count in words.items():
        growing.add(WORDS.bare(word), word, round(-UNIT * math.log(count / sum(words.values()))))

    def contents(trie, node=0, keys=""):
        below = [each for key, child in trie.children(node) for each in contents(trie, child, keys + key)]
        return [(keys, trie.least[node], trie.costs[node], trie.forms(node, keys)), *below]

    assert contents(mapped) == contents(growing)


def test_a_short_list_does_not_outweigh_a_long_one(table_of):
    table = table_of({f"w{number}": 1 for number in range(1000)}, {"Priya": 1, "w1": 1})
    assert table.words.lookup("priya")[0].cost == table.words.lookup("w1")[0].cost == round(UNIT * math.log(1000))


@pytest.mark.parametrize(
    ("language", "typed", "meant"), [("en", "sip", "zip"), ("fr-CA", "eip", "zip"), ("de", "uip", "zip")]
)
def test_neighbouring_keys_are_those_of_the_languages_layout(table_of, language, typed, meant):
    def cost(code):
        table = table_of({meant: 1}, language=code)
        return Typos(typed, WORDS, table.slips).words(table.words, 1)[0].mistakes

    assert cost(language) < cost("ru")


def test_marks_cost_little_if_left_out_and_much_if_added(table_of):
    table = table_of({"we'll": 1, "well": 1, "café": 1})
    found = {typed: dict(Typos(typed, WORDS, table.slips).words(table.words, 2)) for typed in ("well", "we’ll", "cafe")}
    assert found == {"well": {"well": 0, "we'll": 0.5}, "we’ll": {"we'll": 0, "well": 6.5}, "cafe": {"café": 0.5}}
