"""Follow each guide in an empty folder: save its files, run its commands, and look for the output that it shows."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

from support import mac
from support.cli import invoke
from support.grammar import LINES
from support.manual import GUIDES, ROOT, blocks
from support.swift import swift
from support.terminal import Terminal

APP = ROOT / "docs/guide/app.md"
TYPED = {"dist/zh": ("jintiantianqihenhao ", "> 今天天气很好\n"), "dist/en": ("I went to teh ", "> I went to the\n")}


@pytest.fixture
def follow(tmp_path, monkeypatch, run_folder, default_words, saved):
    monkeypatch.chdir(tmp_path)
    Path("sentences.txt").write_text("\n".join(LINES[20:]), "utf-8")
    Path("other.txt").write_text("\n".join(LINES[:20]), "utf-8")
    xcode = mac.install_xcrun(tmp_path / "xcode")

    def run(line, page):
        if page.stem == "own-model":  # a tiny model stands in for the download
            line = line.replace("hf:distilbert/distilgpt2", str(saved("gpt2"))).replace("7000", "300")
        program, command, *arguments = shlex.split(line)
        if program == "swift":
            ran = swift(command, arguments[1], home=run_folder / "swift/cache")
            assert (arguments[0], ran.returncode) == ("--package-path", 0), ran.stdout + ran.stderr
            assert "warning: " not in ran.stderr
            return ran.stdout
        assert program == "vpack"
        if command == "try":
            keys, shown = TYPED[arguments[0]] if page.stem in ("pinyin-and-kana", "english") else ("The c", "The c")
            with Terminal(*arguments) as terminal:
                assert terminal.type(keys, until=shown).finish("\x04") == 0
            return ""
        with monkeypatch.context() as patch, default_words():
            if command == "compile":
                patch.setenv("PATH", str(xcode), prepend=":")
            result = invoke(command, *arguments)
        assert result.exit_code == 0, result.stderr
        return result.stdout

    def follow(page, only_files=False):
        printed = ""
        for language, code, file in blocks(page):
            if file:
                Path(file).parent.mkdir(exist_ok=True)
                Path(file).write_text(code, "utf-8")
            elif language == "sh" and not only_files:
                printed = "".join(run(line, page) for line in code.splitlines())
            elif language == "text":
                assert set(code.splitlines()) <= {line.strip() for line in printed.splitlines()}, printed
        return printed

    return follow


@pytest.mark.swift
@pytest.mark.parametrize("page", [page for page in GUIDES if page != APP], ids=lambda page: page.stem)
def test_a_guide_works_through_to_its_swift_program(follow, page):
    follow(APP, only_files=True)
    follow(page)
    assert Path("App/.build/debug/App").exists()
    if page.stem == "new-language":  # one is enough, and this is the quickest
        assert '"passed":true' in follow(APP)


@pytest.mark.full
def test_the_readmes_picture_shows_what_vpack_try_does(starter_releases, english_release):
    def without_figures(picture):
        return re.sub(r"<text[^>]*>\d+calls?,\d+ms", "", picture.strip())

    draw = runpy.run_path(str(ROOT / "tools/draw_try.py"))["draw"]
    drawn = draw([starter_releases / "zh", starter_releases / "ja", english_release])
    assert without_figures(drawn) == without_figures((ROOT / "docs/try.svg").read_text("utf-8"))
