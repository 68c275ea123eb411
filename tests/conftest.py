import os
import sys

# Tests run side by side on few cores; set before NumPy and torch start their thread pools.
for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
    os.environ.setdefault(name, "1")

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402

from support import mac  # noqa: E402

# A build compiles where it finds Xcode, and Core ML is a Mac's default runtime. Only `macos` tests get either.
mac.hide_apple_tools()

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("macos") and sys.platform != "darwin":
        pytest.skip("needs Core ML, which only macOS has")


@pytest.fixture(autouse=True)
def _real_apple_tools(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.node.get_closest_marker("macos"):
            mac.reveal_apple_tools(patch)
        yield


@pytest.fixture
def xcrun(tmp_path, monkeypatch):
    """The stand-in for Xcode, on PATH."""
    monkeypatch.setenv("PATH", str(mac.install_xcrun(tmp_path / "bin")), prepend=os.pathsep)


@pytest.fixture
def core_ml(monkeypatch):
    """The stand-in for Core ML; see `install_core_ml`."""
    return mac.install_core_ml(monkeypatch)


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """One cache for the run: graphs are converted once, and the user's cache is left alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VPACK_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def tiny_source(tmp_path_factory):
    """The folder of a tiny vpack bundle. Shared: copy it before changing it."""
    from support import tiny

    return tiny.write_model(tmp_path_factory.mktemp("tiny") / "source")


@pytest.fixture(scope="session")
def tiny_release(tiny_source, tmp_path_factory):
    """The folder of its INT8 release, with all four graphs. Shared: copy it before changing it."""
    from support import tiny

    return tiny.build(tiny_source, tmp_path_factory.mktemp("tiny") / "release", graphs="stateless,kv,rank,batch").output
