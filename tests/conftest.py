import gc
import json
import os
import random
import shutil
import sys
from contextlib import contextmanager
from functools import cache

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

PLUGIN = """
from dataclasses import replace
from pathlib import Path

import vpack
from support import tiny


@vpack.hookimpl
def fixture_texts():
    return replace(tiny.TEXTS, prompts=(Path(__file__).with_name("prompt.txt").read_text(),))


@vpack.hookimpl
def resource_names(bundle, recipe):
    return vpack.standard_names("Tiny", bundle, recipe)
"""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("swift") or item.get_closest_marker("hub"):
            item.add_marker("full")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("macos") and sys.platform != "darwin":
        pytest.skip("needs Core ML, which only macOS has")
    if item.get_closest_marker("swift") and not shutil.which("swift"):
        stop = pytest.fail if os.environ.get("VPACK_REQUIRE_SWIFT") else pytest.skip
        stop("needs Swift 6 on PATH; on Debian or Ubuntu, tools/install_swift.sh installs it")


@pytest.fixture(scope="module", autouse=True)
def _freeze_what_is_loaded():
    """Or every full collection would walk through the millions of objects of torch and transformers."""
    gc.collect()
    gc.freeze()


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


@pytest.fixture(scope="session")
def run_folder(tmp_path_factory):
    """A folder that all the run's workers share."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if "PYTEST_XDIST_WORKER" in os.environ else own


@pytest.fixture(scope="session", autouse=True)
def _own_cache(run_folder):
    """One cache for the run and all of its workers: each shape is converted once, and the user's is left alone.

    It grows as any worker runs, so a test that looks into the cache must have one of its own.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VPACK_CACHE_DIR", str(run_folder / "cache"))
        yield


@pytest.fixture(scope="session", autouse=True)
def default_words():
    """Japanese and Chinese have no words, which saves each build 15 seconds, but within this context manager."""
    import vpack
    from vpack_ja_v2 import words
    from vpack_zh_v1 import pinyin

    real = {module: module.words for module in (words, pinyin)}

    @contextmanager
    def replaced(functions):
        with pytest.MonkeyPatch.context() as patch:
            for module, function in functions.items():
                patch.setattr(module, "words", function)
            yield

    with replaced(dict.fromkeys(real, lambda: vpack.ReadingList(name="no words", licence="None.", entries=tuple))):
        yield lambda: replaced(real)


@pytest.fixture(scope="session")
def starter_releases(run_folder, default_words):
    """The folder of the default Chinese and Japanese builds, for `full` tests. Workers share it."""
    with default_words():
        return _built_once(run_folder / "starters", "zh", "ja")


def _built_once(root, *codes):
    import vpack
    from vpack.io.folders import locked

    (root / "lock").mkdir(parents=True, exist_ok=True)
    with locked(root / "lock"):
        for code in codes:
            if not (root / "dist" / code).exists():
                vpack.build(code, output=root / "dist" / code)
    return root / "dist"


@pytest.fixture
def plugin(tmp_path_factory, monkeypatch, request):
    """Installs the tiny language as `xx`, for this process and its children, and gives its package's folder."""
    from support import tiny

    site = tmp_path_factory.mktemp("site")
    (package := site / f"vpack_{site.name}").mkdir()
    (package / "__init__.py").write_text(PLUGIN)
    (package / "prompt.txt").write_text(tiny.TEXTS.prompts[0])
    (info := site / "vpack_xx-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: vpack-xx\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[vpack.languages]\nxx = {package.name}\n")
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", f"{site}{os.pathsep}{request.config.rootpath / 'tests'}", prepend=os.pathsep)
    return package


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


@pytest.fixture(scope="session")
def english_release(run_folder):
    """The folder of the default English build. Workers share it."""
    return _built_once(run_folder / "english", "en") / "en"


@pytest.fixture(scope="session")
def rank_without_logits(tiny_source, tmp_path_factory):
    from support import tiny

    return tiny.build(tiny_source, tmp_path_factory.mktemp("scores") / "release", tiny.WithoutLogits()).output


@pytest.fixture
def release(tiny_release, tmp_path):
    """A copy of the tiny release, alone in its parent folder."""
    return shutil.copytree(tiny_release, tmp_path / "dist/xx")


@pytest.fixture(scope="session")
def rows():
    """More cases than one run of the prefix cache holds, with contexts that extend each other."""
    from support import tiny

    rng, made = random.Random(0), []
    for sentence in tiny.sentences(18, seed=9):
        words = sentence.rstrip(".").split()
        for at in range(len(words)):
            pool = [" " * bool(at) + word for word in rng.sample(tiny.WORDS, 7)]
            made.append({"context": " ".join(words[:at]), "candidates": pool, "answer": rng.choice(pool)})
    return made


@pytest.fixture
def write_cases(tmp_path):
    def write(rows, name="cases.jsonl"):
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return tmp_path / name

    return write


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """`saved(name, **options)`: the folder of a tiny Hugging Face model, shared by all tests."""
    from support.hugging_face import save_model

    return cache(lambda name, **options: save_model(tmp_path_factory.mktemp("model"), name, **options))


@pytest.fixture
def copy_of(saved, tmp_path):
    """Like `saved`, but a copy that the test may change."""
    return lambda name, **options: shutil.copytree(saved(name, **options), tmp_path / name)


@pytest.fixture(scope="session")
def tokenizer_of(tmp_path_factory):
    """`tokenizer_of(kind)`: one of `KINDS`, trained once."""
    import vpack
    from support.tokenizer_kinds import KINDS

    @cache
    def train(kind):
        KINDS[kind](folder := tmp_path_factory.mktemp("tokenizer"))
        return vpack.load_tokenizer(folder)

    return train
