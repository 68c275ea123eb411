"""The exit status and the cause stay true, whatever happens to the streams, the memory or the process."""

import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys

import pytest

import vpack
from support.cli import command_line, invoke, run


@pytest.fixture
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VPACK_CACHE_DIR", str(tmp_path / "cache"))


def into_closed_pipe(*arguments, stream="stdout"):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as pipe:
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, stream: pipe}
        return subprocess.run(command_line(*arguments), **streams, text=True)


def in_shell(script, *arguments):
    return subprocess.run(["sh", "-c", script, "sh", *command_line(*arguments)], capture_output=True, text=True)


def test_a_closed_pipe_keeps_the_status(tiny_release, tmp_path):
    for arguments in (("cache", "info", "--json"), ("--help",)):
        result = into_closed_pipe(*arguments)
        assert (result.returncode, result.stderr) == (0, "")
    (shutil.copytree(tiny_release, tmp_path / "spoilt") / "extra").touch()
    result = into_closed_pipe("verify", tmp_path / "spoilt")
    assert (result.returncode, "Broken pipe" in result.stderr) == (1, False)
    assert into_closed_pipe("build", stream="stderr").returncode == 2
    assert into_closed_pipe("--unknown", stream="stderr").returncode == 2


@pytest.mark.parametrize("closed", ["2>&-", ">&-"])
def test_a_closed_stream_keeps_the_status(closed):
    assert in_shell(f'"$@" {closed}', "cache", "info").returncode == 0
    assert in_shell(f'"$@" {closed}', "build", "--json").returncode == 2


@pytest.mark.full
def test_a_build_with_every_stream_closed(plugin, tiny_source, tmp_path):
    build = ("build", "--lang", "xx", "--source", tiny_source, "--graphs", "stateless", "--output", tmp_path / "out")
    assert in_shell('"$@" <&- >&- 2>&-', *build).returncode == 0
    assert vpack.verify(tmp_path / "out").passed


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_results_that_cannot_be_written_are_an_error():
    result = in_shell('"$@" >/dev/full', "cache", "info", "--json")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "standard output: No space left" in result.stderr


def test_text_that_the_terminal_cannot_encode_is_escaped(tiny_release):
    result = run("score", tiny_release, "猫", PYTHONIOENCODING="latin-1")
    assert (result.returncode, "\\u732b" in result.stdout) == (0, True)
    assert json.loads(run("score", tiny_release, "猫", "--json", PYTHONIOENCODING="latin-1").stdout)["candidates"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
@pytest.mark.parametrize("megabytes", [100, 300])
def test_too_little_address_space(tmp_path, megabytes):
    command = command_line("build", "--lang", "zh", "--no-cache", "--json", "--output", tmp_path / "out")
    limit = (megabytes << 20,) * 2
    result = subprocess.run(
        command, capture_output=True, text=True, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, limit)
    )
    assert (result.returncode, "Traceback" in result.stderr) == (2, False), result.stderr
    assert "ulimit -v" in json.loads(result.stdout)["error"]
    assert not (tmp_path / "out").exists()


@pytest.mark.usefixtures("_empty_cache")
@pytest.mark.parametrize(("arguments", "status"), [(("cache", "info"), 0), (("build",), 2)])
def test_enough_address_space_changes_nothing(arguments, status):
    result, usual = in_shell('ulimit -v 8000000; "$@"', *arguments), run(*arguments)
    assert (result.returncode, result.stdout, result.stderr) == (status, usual.stdout, usual.stderr)


def misread_shortage():
    error = vpack.InputError("the file is truncated")
    error.__context__ = MemoryError()
    return error


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (KeyError("odd"), "unexpected KeyError: 'odd'"),
        (SystemExit(1), "unexpected SystemExit"),
        (BrokenPipeError(32, "Broken pipe"), "Broken pipe"),
        (MemoryError(), "out of memory"),
        (misread_shortage(), "out of memory"),
        (RuntimeError("can't start new thread"), "out of memory or threads"),
        (ImportError("libtorch.so: failed to map segment from shared object"), "out of memory"),
        (ModuleNotFoundError("No module named 'torch'"), "No module named 'torch'.*reinstall"),
    ],
)
def test_a_crash_is_one_line_and_never_status_1(monkeypatch, error, words):
    def crash():
        raise error

    monkeypatch.setattr(vpack, "cache_info", crash)
    result = invoke("cache", "info", "--json")
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert re.search(words, json.loads(result.stdout)["error"])


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM])
@pytest.mark.parametrize("command", ["build", "export", "evaluate", "compile"])
def test_a_signal_removes_the_stage_of_every_command(command, number, tiny_release, tmp_path, monkeypatch):
    release = shutil.copytree(tiny_release, tmp_path / "release")
    (cases := tmp_path / "cases.jsonl").write_text('{"id": "1", "context": "", "candidates": ["a"], "answers": ["a"]}')
    output = ("--output", tmp_path / "out")
    arguments = {"evaluate": (release, "--cases", cases, *output), "compile": (release,)}
    monkeypatch.setattr("vpack.backends.DEFAULT_BACKEND.compiler.require", lambda: None)
    monkeypatch.setattr("vpack.io.folders.Staging", lambda *_: signal.raise_signal(number))
    usual = signal.signal(number, lambda *_: pytest.fail("the command has no handler"))
    try:
        result = invoke(command, *arguments.get(command, ("--lang", "zh", *output)))
    finally:
        signal.signal(number, usual)
    assert (result.exit_code, sorted(tmp_path.iterdir())) == (128 + number, [cases, release])


def test_under_nohup_a_hangup_is_ignored(monkeypatch):
    info, usual = vpack.cache_info(), signal.signal(signal.SIGHUP, signal.SIG_IGN)
    monkeypatch.setattr(vpack, "cache_info", lambda: signal.raise_signal(signal.SIGHUP) or info)
    try:
        assert invoke("cache", "info").exit_code == 0
    finally:
        signal.signal(signal.SIGHUP, usual)
