"""A field that a later version adds changes no stored hash until it is used."""

from dataclasses import field, fields, make_dataclass, replace
from pathlib import Path

import pytest

import vpack
from support import tiny
from vpack.model.weights import model_sha256
from vpack.sources.bundle import matches_pin

STORED = Path(__file__).with_name("stored") / "v1"


def with_new_field(record, value=1.0):
    kind = make_dataclass("Later", [("added", float, field(default=1.0))], bases=(type(record),), frozen=True)
    return kind(**{each.name: getattr(record, each.name) for each in fields(record)}, added=value)


@pytest.fixture
def bundle():
    return vpack.read_bundle(STORED / "bundle")


def test_a_new_config_field_counts_only_where_it_is_used(bundle):
    stored = vpack.Manifest.read(STORED / "release").model_sha256
    assert model_sha256(replace(bundle, config=with_new_field(bundle.config))) == stored
    assert model_sha256(replace(bundle, config=with_new_field(bundle.config, 2.0))) != stored


def test_so_does_a_new_rotary_field(bundle):
    rotaries = (vpack.Rotary(), with_new_field(vpack.Rotary()), with_new_field(vpack.Rotary(), 2.0))
    old, unused, used = (model_sha256(replace(bundle, config=replace(bundle.config, rotary=one))) for one in rotaries)
    assert unused == old != used
    assert old == "098b477064b78c99d1c6c8bf38884a2f2dac6977f5e863e2dc4edb3cf1d97dcd"  # as version 1 gave it


def test_a_pin_outlives_the_adding_of_frozen_outputs(bundle, tmp_path):
    options = {"original": vpack.Decoder(bundle.config, bundle.weights), "provenance": bundle.provenance}
    vpack.write_bundle(tmp_path / "b", bundle.weights, bundle.config, bundle.tokenizer, rules=bundle.rules, **options)
    assert matches_pin(vpack.read_bundle(tmp_path / "b"), bundle.sha256)


def test_a_bundle_that_is_written_again_keeps_its_pin_and_no_other_gains_it(bundle, tmp_path):
    config, rules, provenance = map(with_new_field, (bundle.config, bundle.rules, bundle.provenance))

    def build(name, rules):
        folder = tmp_path / name
        vpack.write_bundle(
            folder, bundle.weights, config, bundle.tokenizer, rules=rules, provenance=provenance, original="unchecked"
        )
        assert vpack.read_json(folder / "manifest.json")["format_version"] > 1
        return tiny.build(folder, tmp_path / "out", graphs="stateless", source_sha256=bundle.sha256)

    assert build("same", rules).manifest.model_sha256 == model_sha256(bundle)
    with pytest.raises(vpack.InputError, match="but source_sha256 pins"):
        build("other", replace(rules, sentence_ends="!"))
