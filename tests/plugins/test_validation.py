"""A hook's answer may be of any type that behaves as its annotation says."""

from dataclasses import replace
from types import MappingProxyType

import numpy as np
import pytest

import vpack
from support import tiny
from vpack.plugins import validation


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
        ({"quality": ("a", b"b")}, "quality of its answer at \\[1] is of type bytes; it must be string"),
        ({"scoring": ({"context": "", "candidates": ("a",)},)}, "is of type dict; it must be Pool"),
        ({"scoring": (vpack.Pool(None, ("a",)),)}, "context of a pool is of type NoneType"),
    ],
)
def test_nothing_is_converted(changes, message):
    with pytest.raises(validation.BadAnswerError, match=message):
        validation.check_texts(replace(tiny.TEXTS, **changes))


def test_what_a_build_does_not_use_may_be_of_any_type(tiny_source, tmp_path):
    class Plugin(tiny.Plugin):
        @vpack.hookimpl
        def resource_names(self, bundle, recipe):
            names = vpack.standard_names("Tiny", bundle, recipe)
            return replace(names, merged=None, packages={"stateless": "A", "kv": None})

        @vpack.hookimpl
        def load_cases(self):
            return [vpack.Case(id="a", context="", candidates=("a",), answers=("a",), line=np.int64(3))]

    language = vpack.Language("xx", Plugin())
    arguments = vpack.read_bundle(tiny_source), ("stateless",), vpack.Recipe.parse("fp32")
    assert language.resource_names(*arguments, merge=False).packages["stateless"] == "A"
    with pytest.raises(vpack.PluginError, match="a package's name is of type NoneType"):
        language.resource_names(*arguments, merge=True)
    assert [case.line for case in language.load_cases(tmp_path)] == [3]
