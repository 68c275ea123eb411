import shutil

import pytest

from support import tiny
from vpack.backends.quiet import quiet_converter

ALL_GRAPHS = "stateless,kv,rank,batch"


@pytest.fixture(scope="session", autouse=True)
def _converter_loaded():
    """Or each forked worker would import it again. The tests that run the command start without it."""
    with quiet_converter():
        import coreai_torch  # noqa: F401


@pytest.fixture(scope="session")
def ai_release(tiny_source, tmp_path_factory):
    """The tiny INT8 release for Core AI, with all four graphs in one package. Shared: copy it before changing it."""
    output = tmp_path_factory.mktemp("core-ai") / "release"
    return tiny.build(tiny_source, output, backend="coreai", graphs=ALL_GRAPHS, merge=True).output


@pytest.fixture
def ai_copy(ai_release, tmp_path):
    return shutil.copytree(ai_release, tmp_path / "dist/xx")


@pytest.fixture
def ai_package(ai_copy):
    return ai_copy / "Resources/TinyMergedINT8.aimodel"
