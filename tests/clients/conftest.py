import re
import shutil
from pathlib import Path

import pytest

import vpack
from support.swift import Driver, swift
from vpack.io.folders import locked

ROOT = Path(__file__).parents[2]


def swift_blocks(page):
    return re.findall(r"^```swift\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.DOTALL | re.MULTILINE)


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
    pages = ("README.md", "docs/reference/swift.md", "docs/reference/conversion.md", "swift/README.md")
    blocks = [block for page in pages for block in swift_blocks(page)]
    programs = [f"do {{\n{block.replace('import VPackModels', '')}}}\n" for block in blocks if "UIKit" not in block]
    for target, name, code in (
        ("Manual", "main.swift", "import VPackModels\n" + "".join(programs)),
        ("Keyboard", "Keyboard.swift", "".join(block for block in blocks if "UIKit" in block)),
    ):
        (app / "Sources" / target).mkdir()
        (app / "Sources" / target / name).write_text(code, encoding="utf-8")
    built = swift("build", app, "-c", "release", home=root / "cache")
    (root / "build.log").write_text(built.stdout + built.stderr)


@pytest.fixture(scope="module")
def driver(workspace, tmp_path_factory):
    with Driver(workspace / "App", tmp_path_factory.mktemp("home")) as running:
        yield running
