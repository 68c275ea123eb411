import pytest

import vpack
from support.lexicons import compiled
from vpack.inference.converter import ConversionWeights


@pytest.fixture
def converter(tiny_release, tmp_path):
    """Makes a converter on the tiny model. An entry is an `Entry`, or a line of its text, reading and cost."""
    release = vpack.Release.open(tiny_release)

    def make(entries, rules=None, weight=0.0, prompt=0.0, connections=None, blocked=(), graph="rank", **keywords):
        listed = [each if isinstance(each, vpack.Entry) else entry(each) for each in entries]
        source = vpack.ReadingList(name="test", licence="", entries=listed.copy, connections=connections)
        release.lexicon = compiled(tmp_path, source, blocked=blocked, readings=rules or vpack.ReadingRules())
        return release.converter(graph, weights=ConversionWeights(weight, prompt), **keywords)

    def entry(line):
        text, *reading, cost = line.split()
        return vpack.Entry(text, " ".join(reading), float(cost))

    make.release = release
    return make
