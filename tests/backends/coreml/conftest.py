import pytest


@pytest.fixture(scope="session")
def tied(tmp_path_factory):
    from support.programs import save_tied

    return save_tied(tmp_path_factory.mktemp("tied"))


@pytest.fixture
def scratch(tied, tmp_path):
    """A copy to damage."""
    from support.programs import copy

    return copy(tied, tmp_path)
