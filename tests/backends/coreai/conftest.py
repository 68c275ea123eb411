import pytest

from support import tiny
from vpack.backends.quiet import quiet_converter


@pytest.fixture(scope="session")
def converter():
    """Loads the converter, or each forked worker would import it again."""
    with quiet_converter():
        import coreai_torch  # noqa: F401


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """The tiny model with one layer, as converting to Core AI takes seconds for each layer of each function."""
    return tiny.write_model(tmp_path_factory.mktemp("one-layer") / "source", n_layers=1)
