import errno
import fcntl
import json
import multiprocessing
import os
import signal
import sys
from pathlib import Path

import pytest

from vpack.errors import InputError
from vpack.io import folders
from vpack.io.folders import staged_folder

KIND = "vpack_release"


def fill(folder, text, kind=KIND):
    (folder / "manifest.json").write_text(json.dumps({"format": kind, "files": {"data": {}}}))
    (folder / "data").write_text(text)


def publish(destination, text, force=True, keep=(), kind=KIND):
    with staged_folder(destination, force, keep, kind) as stage:
        fill(stage.folder, text, kind)


def publish_and_die(destination, left, way):
    """Publish "new", but kill this process after `left` changes to the file system."""

    def count(event, arguments):
        nonlocal left
        if event in ("os.mkdir", "os.rename", "os.remove", "os.rmdir", "ctypes.dlopen") and (left := left - 1) < 0:
            os.kill(os.getpid(), signal.SIGKILL)

    if way == "renames":
        folders._exchange = lambda *_: False
    sys.addaudithook(count)
    publish(destination, "new")


def content(folder):
    assert sorted(path.name for path in folder.iterdir()) == ["data", "manifest.json"]
    return (folder / "data").read_text()


@pytest.fixture
def out(tmp_path):
    publish(tmp_path / "out", "old")
    return tmp_path / "out"


@pytest.mark.parametrize("way", ["exchange", "renames"])
def test_killed_at_every_step(out, way):
    seen = set()
    for step in range(40):
        publish(out, "old")
        child = multiprocessing.get_context("fork").Process(target=publish_and_die, args=(out, step, way))
        child.start()
        child.join()
        if (status := child.exitcode) == 0:
            break
        assert status == -signal.SIGKILL
        seen.add(left := content(out) if out.exists() else "absent")
        with pytest.raises(InputError, match="already exists"):
            publish(out, "next", force=False)
        assert content(out) == left.replace("absent", "old")
        assert list(out.parent.iterdir()) == [out]
    assert (status, content(out)) == (0, "new")
    assert seen == ({"old", "new"} if way == "exchange" else {"old", "absent", "new"})


def test_a_half_deleted_old_folder_is_never_brought_back(tmp_path):
    (tmp_path / ".out.vpack-stage-x/old").mkdir(parents=True)
    (tmp_path / ".out.vpack-stage-x/old/data").write_text("half")
    publish(tmp_path / "out", "new", force=False)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


@pytest.mark.parametrize("call", ["fsync", "rename"])
def test_a_disk_that_fills_at_the_last_moment(out, monkeypatch, call):
    usual = getattr(os, call)

    def full(first, *rest):
        if call == "fsync" or Path(first).name == "new":
            raise OSError(errno.ENOSPC, "No space left on device")
        usual(first, *rest)

    monkeypatch.setattr(folders, "_exchange", lambda *_: False)
    monkeypatch.setattr(os, call, full)
    with pytest.raises(InputError, match="No space left on device; nothing was changed"):
        publish(out, "new")
    assert (content(out), list(out.parent.iterdir())) == ("old", [out])


def test_a_failure_leaves_no_new_parent(tmp_path):
    with pytest.raises(KeyboardInterrupt), staged_folder(tmp_path / "a/b/out"):
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_of_two_runs_to_one_folder_the_later_needs_force(tmp_path):
    def overtaken(force):
        with staged_folder(out := tmp_path / str(force), force) as stage:
            fill(stage.folder, "slow")
            publish(out, "quick")

    with pytest.raises(InputError, match="already exists"):
        overtaken(False)
    overtaken(True)
    assert {path.name: content(path) for path in tmp_path.iterdir()} == {"False": "quick", "True": "slow"}


def test_a_file_system_without_locks(out, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    with staged_folder(out, True) as stage:
        fill(stage.folder, "slow")
        publish(out, "quick")
    assert content(out) == "slow"


@pytest.mark.parametrize("name", ["notes.txt", ".git/HEAD", ".cache/pip/a", "deep/.git/HEAD", ".gitattributes"])
def test_force_never_deletes_a_file_of_the_user(out, tmp_path, name):
    for folder, message in ((out, "would delete"), (tmp_path / "mine", "vpack did not write it")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("mine")
        with pytest.raises(InputError, match=message):
            publish(folder, "new")
        assert (folder / name).read_text() == "mine"


def test_only_a_release_has_reports_of_vpacks_own(out, tmp_path):
    publish(scores := tmp_path / "scores", "old", kind="vpack_evaluation")
    for folder in (out, scores):
        (folder / "report.html").write_text("a report")
    publish(out, "new")
    with pytest.raises(InputError, match=r"holds report\.html"):
        publish(scores, "new", kind="vpack_evaluation")


def test_a_file_manager_s_leavings_are_no_obstacle(out, tmp_path):
    (tmp_path / "empty").mkdir()
    for folder, force in ((out, True), (tmp_path / "empty", False)):
        (folder / ".DS_Store").touch()
        publish(folder, "new", force)
        assert content(folder) == "new"


def test_refused_places(out, tmp_path, monkeypatch):
    (tmp_path / "link").symlink_to(out)
    (theirs := tmp_path / "theirs").mkdir()
    fill(theirs, "weights", "their_bundle")
    for message, destination, options in [
        ("pass --force", out, {"force": False}),
        ("holds the input", out, {"keep": [tmp_path / "link/data"]}),
        ("holds a vpack release, and even --force", out, {"kind": "vpack_bundle"}),
        ("vpack did not write it", theirs, {}),
        ("lies inside", theirs / "dist/zh", {"keep": [theirs]}),
        ("lies inside", out / "again", {}),
        ("data: is a file", out / "data", {}),
        ("data: is a file", out / "data/below", {}),
    ]:
        with pytest.raises(InputError, match=message):
            publish(destination, "new", **options)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "is_mount", lambda path: path == out)
        with pytest.raises(InputError, match="mount point"):
            publish(out, "new")
    monkeypatch.chdir(out)
    with pytest.raises(InputError, match="working directory"):
        publish(Path(), "new")
    assert (content(out), content(theirs)) == ("old", "weights")


def test_a_link_stays_and_its_folder_is_replaced(out, tmp_path):
    (link := tmp_path / "latest").symlink_to(out)
    publish(link, "new")
    assert (link.is_symlink(), content(out)) == (True, "new")
