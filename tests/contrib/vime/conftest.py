import dataclasses
import shutil

import pytest

from support.vimeml import write_model


@pytest.fixture(scope="session")
def originals(tmp_path_factory):
    """A small model of each language. Tests that change files take a copy."""
    return {language: write_model(tmp_path_factory.mktemp(language), language) for language in ("ja", "zh")}


@pytest.fixture
def copy_of(originals, tmp_path):
    def copy(language):
        root = shutil.copytree(originals[language].root, tmp_path / f"模型 {language}")
        return dataclasses.replace(originals[language], root=root)

    return copy


@pytest.fixture(params=["ja", "zh"])
def model(request, copy_of):
    return copy_of(request.param)
