"""A hook's answer may be of any type that behaves as its annotation says."""

from dataclasses import replace
from types import MappingProxyType

import numpy as np
import pytest

import vpack
from support import tiny
from vpack.plugins import answers


def test_lists_subclasses_and_other_mappings_will_do(tiny_source):
    class Own(vpack.Bundle):
        pass

    bundle = vpack.read_bundle(tiny_source)
    rules = vpack.TextRules(forbidden_ids=[np.int64(0)])
    loose = vars(bundle) | {"weights": MappingProxyType(bundle.weights), "rules": rules}
    texts = replace(tiny.TEXTS, prompts=[np.str_("the")], scoring=[vpack.Pool("the", [" cat"])])

    class Plugin(tiny.Plugin):
        @vpack.hookimpl
        def load_bundle(self):
            return Own(**loose)

        @vpack.hookimpl
        def fixture_texts(self):
            return texts

    language = vpack.Language("xx", Plugin())
    assert type(language.load_bundle(vpack.Source())) is Own
    assert language.fixture_texts(bundle) is texts


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"prompts": "the"}, "prompts of its answer is of type str; it must be tuple"),
        ({"prompts": {"a", "b"}}, "is of type set"),  # its order would change from run to run
        ({"quality": ("a", b"b")}, "quality of its answer holds an item, 1, that is of type bytes; it must be string"),
        ({"scoring": ({"context": "", "candidates": ("a",)},)}, "is of type dict; it must be Pool"),
        ({"scoring": (vpack.Pool(None, ("a",)),)}, "context of a pool is of type NoneType"),
    ],
)
def test_nothing_is_converted(changes, message):
    with pytest.raises(answers.BadAnswerError, match=message):
        answers.check_texts(replace(tiny.TEXTS, **changes))
