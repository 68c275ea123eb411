"""Real builds, stopped. tests/io/test_folders.py stops the publishing itself at every step."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
from functools import partial

import pytest

import vpack
from support import tiny
from support.cli import command_line, invoke
from vpack.io.hashes import inventory
from vpack.processes import in_background


@pytest.fixture
def release(stateless_release, tmp_path):
    return shutil.copytree(stateless_release, tmp_path / "dist/xx")


@pytest.fixture
def over_release(plugin, tiny_source, release, tmp_path, monkeypatch):
    """The arguments of a build over `release`. No run may leave anything in the system's temporary folder."""
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr(tempfile, "tempdir", None)
    yield "build", "--lang", "xx", "--source", tiny_source, "--graphs", "stateless", "--output", release, "--force"
    assert not [path for path in temporary.rglob("*") if path.is_file() or path.suffix == ".mlpackage"]


@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_while_converting(over_release, release, tiny_source, number, status):
    before = inventory(release)
    with subprocess.Popen(
        command_line(*over_release, "--no-cache"),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        assert any(line.startswith("Tracing") for line in run.stderr)
        while run.poll() is None and not any(release.parent.glob(".*/scratch/*")):
            with pytest.raises(subprocess.TimeoutExpired):
                run.wait(0.02)
        os.killpg(run.pid, number)
        assert "Traceback" not in run.stderr.read()
    assert (run.returncode, inventory(release)) == (status, before)
    if number == signal.SIGKILL:
        assert len(list(release.parent.iterdir())) == 2
        tiny.build(tiny_source, release, graphs="stateless", force=True)
    assert list(release.parent.iterdir()) == [release]


@pytest.mark.skipif(sys.platform != "linux", reason="nothing is forked elsewhere")
def test_ctrl_c_at_the_moment_of_a_fork_is_not_lost(tiny_source, tmp_path):
    once = [signal.SIGINT]
    os.register_at_fork(after_in_parent=lambda: once and signal.raise_signal(once.pop()))
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            tiny.build(tiny_source, tmp_path / "out", graphs="stateless", no_cache=True)
    finally:
        once.clear()
        signal.signal(signal.SIGINT, usual)
    assert not list(tmp_path.iterdir())


def test_a_disk_without_room_for_the_weights(over_release, release):
    before, usual = inventory(release), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, usual[1]))
    try:
        result = invoke(*over_release)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert (result.exit_code, inventory(release), list(release.parent.iterdir())) == (2, before, [release])
    assert "File too large" in result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="nothing is forked elsewhere")
def test_two_builds_to_one_folder(over_release, release):
    def build(version):
        result = invoke(*over_release, "--model-version", version)
        return result.exit_code, result.stderr

    with in_background(partial(build, "a")) as first, in_background(partial(build, "b")) as second:
        assert (first()[0], second()[0]) == (0, 0), (first(), second())
    assert vpack.Release.open(release).manifest.model_version in ("a", "b")
    assert (vpack.verify(release).passed, list(release.parent.iterdir())) == (True, [release])


def test_force_keeps_the_source_and_what_is_not_of_its_own_kind(plugin, tiny_source, release, tmp_path):
    source = shutil.copytree(tiny_source, tmp_path / "source")
    before = inventory(tmp_path)
    for command, given, output, message in [
        ("build", source, source, "holds the input"),
        ("build", source, tmp_path, "holds the input"),
        ("build", source, source / "dist", "lies inside"),
        ("build", tiny_source, source, "holds a vpack bundle"),
        ("export", source, source, "holds the input"),
        ("export", source, release, "holds a vpack release"),
    ]:
        result = invoke(command, "--lang", "xx", "--source", given, "--output", output, "--force")
        assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
    assert inventory(tmp_path) == before


def test_a_failed_gate_keeps_the_release_and_its_report_until_the_next_success(tiny_source, release):
    before = inventory(release)
    with pytest.raises(vpack.CheckError, match="size gate") as caught:
        tiny.build(tiny_source, release, graphs="stateless", max_size="2kB", force=True)
    assert (caught.value.report, inventory(release)) == (release.with_name("xx.failed") / "report.json", before)
    assert caught.value.report.exists()
    tiny.build(tiny_source, release, graphs="stateless", force=True)
    assert list(release.parent.iterdir()) == [release]
