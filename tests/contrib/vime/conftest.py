import dataclasses
import shutil
from unittest import mock

import pytest

from support.vimeml import CURRENT, VOCAB_SIZE, write_current_model, write_model
from vpack.contrib.vime import zh13


@pytest.fixture(scope="session")
def originals(tmp_path_factory):
    """A small model of each language. Tests that change files take a copy."""
    return {language: write_model(tmp_path_factory.mktemp(language), language) for language in ("ja", "zh")}


@pytest.fixture(scope="session")
def current(tmp_path_factory):
    """A small model of each line that Vime ships: zh-v2 and ja-v6."""
    return {line: write_current_model(tmp_path_factory.mktemp(line) / "model", line) for line in CURRENT}


@pytest.fixture(scope="session")
def small_client():
    """A context in which Vime's client is taken to have the shape of the small models."""
    return lambda: mock.patch.dict(zh13.RELEASED, vocab_size=VOCAB_SIZE, d_model=64, n_heads=2, n_layers=2)


@pytest.fixture
def copy_of(originals, current, tmp_path):
    def copy(name):
        model = (originals | current)[name]
        return dataclasses.replace(model, root=shutil.copytree(model.root, tmp_path / f"模型 {name}"))

    return copy


@pytest.fixture(params=["ja", "zh"])
def model(request, copy_of):
    return copy_of(request.param)
