"""The rank engine's logits and caches against a plain forward pass, for branches of every relation."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import vpack
from support import tiny
from vpack.model.decoder import logits_and_caches


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    source = tiny.write_model(folder / "source", context_length=300, n_layers=1)
    bundle, built = vpack.read_bundle(source), tiny.build(source, folder / "release", recipe="fp32")
    return vpack.Release.open(built.output), vpack.Decoder(bundle.config, bundle.weights)


def tokens(fewest, most):
    """Few kinds, so that branches share starts, repeat and contain each other. 0 is also the engine's filler."""
    return st.lists(st.integers(0, 2), min_size=fewest, max_size=most).map(tuple)


@settings(max_examples=25)
@given(trunk=tokens(0, 12), branches=st.lists(st.tuples(tokens(0, 12), tokens(1, 3)), min_size=1, max_size=6))
@example(trunk=(), branches=[((), (1,) * 257), ((), (1,) * 256), ((2,), (1,) * 299)])
@example(trunk=(1,), branches=[((), (first,) * 100) for first in range(3)])
def test_each_branch_gets_its_own_logits_and_cache(model, trunk, branches):
    engine, decoder = model[0].engine("rank"), model[1]
    given = [vpack.Branch(engine.prefill(vpack.Snapshot(), trunk + own), ids) for own, ids in branches]
    for (own, ids), (logits, snapshot) in zip(branches, engine.advance(given), strict=True):
        expected, cache = logits_and_caches(decoder, trunk + own + ids)
        assert snapshot.ids == trunk + own + ids
        np.testing.assert_allclose(logits, expected[-1], atol=3e-4, rtol=3e-4)
        np.testing.assert_allclose(snapshot.cache, cache, atol=3e-4, rtol=3e-4)


def test_a_beam_takes_one_call_a_step_and_a_long_answer_is_never_read_again(model):
    generator = model[0].generator()
    generator.phrases("the cat")
    assert generator.engine.usage.calls <= 8
    generator, prompts = model[0].generator(), ["the cat " * 9, "a small dog " * 9]
    generated = generator.generate_many(prompts, vpack.Sampling(temperature=0, max_new_tokens=40))
    read = sum(len(model[0].encoder.prompt(prompt)) for prompt in prompts)
    assert generator.engine.tokens_computed <= read + sum(len(each.new_token_ids) for each in generated)
