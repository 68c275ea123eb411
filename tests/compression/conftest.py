from dataclasses import replace

import pytest

import vpack
from support import tiny
from vpack.compression.job import CompressionJob
from vpack.types import Format, Recipe


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compression") / "model"
    tiny.write_model(folder)
    return folder


@pytest.fixture(scope="session")
def bundle(source):
    return vpack.read_bundle(source)


@pytest.fixture(scope="session")
def job(bundle):
    """Makes a job on the tiny model, or on the same with other settings (`model`)."""

    def make(recipe, overrides=None, model=None, **fields):
        chosen = fields.pop("bundle", bundle)
        if model is not None:
            config = replace(chosen.config, **model)
            chosen = replace(chosen, config=config, weights=vpack.random_weights(config))
        patterns = tuple((pattern, Format.parse(name)) for pattern, name in (overrides or {}).items())
        fields.setdefault("selected", tuple(name for name, weight in chosen.weights.items() if weight.ndim == 2))
        return CompressionJob(bundle=chosen, recipe=replace(Recipe.parse(recipe), overrides=patterns), **fields)

    return make
