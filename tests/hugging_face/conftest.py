import shutil
from functools import cache

import pytest

from support.hugging_face import save_model


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """`saved(name, **options)`: the folder of a tiny model, shared by all tests."""
    return cache(lambda name, **options: save_model(tmp_path_factory.mktemp("model"), name, **options))


@pytest.fixture
def copy_of(saved, tmp_path):
    """Like `saved`, but a copy that the test may change."""
    return lambda name, **options: shutil.copytree(saved(name, **options), tmp_path / name)
