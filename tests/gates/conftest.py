import pytest

from support import tiny


@pytest.fixture(scope="session")
def small_source(tmp_path_factory):
    """One narrow layer, which is quick to convert and to run. The stored bundles have the same shape."""
    shape = {"d_model": 32, "n_layers": 1, "n_heads": 1, "n_kv_heads": 1, "d_ff": 32}
    return tiny.write_model(tmp_path_factory.mktemp("small") / "source", **shape)
