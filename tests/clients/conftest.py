import re
import shutil

import pytest

import vpack
from support.manual import GUIDES, ROOT, code_in
from support.swift import Driver, swift
from vpack.io.folders import locked


@pytest.fixture(scope="session")
def workspace(run_folder, starter_releases):
    """Both starters' releases in dist/, their Swift package in Models/, and App/, built. Workers share it."""
    root = run_folder / "swift"
    (root / "lock").mkdir(parents=True, exist_ok=True)
    with locked(root / "lock"):
        if not (root / "build.log").exists():
            _build(root, starter_releases)
    log = (root / "build.log").read_text()
    assert re.search("^Compiling|^Build complete", log, re.MULTILINE), log
    assert not re.search(r"\b(error|warning): ", log), log
    return root


def _build(root, releases):
    shutil.copytree(releases, root / "dist")
    vpack.swift(root / "dist", root / "Models")
    app = shutil.copytree(ROOT / "tests/clients/app", root / "App")
    # The guides' programs run in test_guides.py. Their controllers can only be compiled, each under a name of its own.
    programs = [
        re.sub("import .*", "", code) for page in ("README.md", "swift/README.md") for code in code_in(page, "swift")
    ]
    controllers = [code for page in GUIDES for code in code_in(page, "swift") if "UIKit" in code]
    assert len(controllers) == 3
    renamed = (code.replace("KeyboardViewController", f"Controller{at}") for at, code in enumerate(controllers))
    for target, name, code in (
        ("Manual", "main.swift", "import VPackModels\n" + "".join(f"do {{\n{code}}}\n" for code in programs)),
        ("Keyboard", "Keyboard.swift", "".join(renamed)),
    ):
        (app / "Sources" / target).mkdir()
        (app / "Sources" / target / name).write_text(code, encoding="utf-8")
    built = swift("build", app, "-c", "release", home=root / "cache")
    (root / "build.log").write_text(built.stdout + built.stderr)


@pytest.fixture(scope="module")
def driver(workspace, tmp_path_factory):
    with Driver(workspace / "App", tmp_path_factory.mktemp("home")) as running:
        yield running
