"""Calls that overlap in threads give equal bytes, and leave the caller's process as it was."""

import gc
import logging
import os
import signal
import sys
import tempfile
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

import vpack
from support import tiny
from vpack.backends.quiet import quiet_converter
from vpack.parallel import map_threads, single_threaded
from vpack.processes import in_background

forks = pytest.mark.skipif(sys.platform != "linux", reason="nothing is forked elsewhere")


def process_state():
    with ThreadPoolExecutor(1) as pool:
        of_a_new_thread = pool.submit(torch.get_num_threads).result()
    return {
        "blas": [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"],
        "torch": (torch.get_num_threads(), of_a_new_thread),
        "warnings": list(warnings.filters),
        "logging": logging.root.manager.disable,
        "stderr": sys.stderr,
        "gc": gc.isenabled(),
        "tempdir": tempfile.gettempdir(),
        "blocked imports": [name for name, module in sys.modules.items() if module is None],
    }


@pytest.fixture
def before(stateless_release):
    usual = torch.get_num_threads()
    torch.set_num_threads(2)
    with threadpool_limits(2, "blas"):
        yield process_state()
    torch.set_num_threads(usual)


def test_builds_evaluations_diffs_and_verifications(before, tiny_source, stateless_release, tmp_path, monkeypatch):
    monkeypatch.setattr("vpack.compression.calibration.MAX_TOKENS", 512)
    (cases := tmp_path / "cases.jsonl").write_text(
        '{"id": "1", "context": "the cat", "candidates": [" sat", " ran"], "answers": [" sat"]}\n'
    )
    calls = [
        lambda name: tiny.build(tiny_source, tmp_path / name, graphs="stateless", recipe="int4-b32-gptq").manifest,
        lambda _: vpack.evaluate(stateless_release, cases),
        lambda _: vpack.diff(stateless_release, stateless_release),
        lambda _: vpack.verify(stateless_release),
    ]
    with ThreadPoolExecutor(8) as pool:
        pairs = [(pool.submit(call, "a"), pool.submit(call, "b")) for call in calls]
    assert process_state() == before
    for call, (first, second) in zip(calls, pairs, strict=True):
        assert first.result() == second.result() == call("alone")


def test_two_uses_of_quiet_that_end_in_the_order_that_they_began(before):
    first, second = quiet_converter(), quiet_converter()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert sys.stderr is not before["stderr"]
    second.__exit__(None, None, None)
    assert process_state() == before


def test_tasks_may_limit_threads_and_filter_warnings_themselves(before, monkeypatch):
    monkeypatch.setattr("vpack.parallel.worker_count", lambda: 2)
    began, ended = [threading.Event(), threading.Event()], threading.Event()

    def task(number):
        if number:
            began[0].wait()
        with warnings.catch_warnings(action="ignore"):
            began[number].set()
            (ended if number else began[1]).wait()
        ended.set()
        with single_threaded():
            return torch.get_num_threads()

    assert map_threads(task, [0, 1]) == [1, 1]
    assert process_state() == before


class TwoPartError(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def fail(error):
    raise error


@forks
@pytest.mark.parametrize(
    ("task", "kind", "words"),
    [
        (lambda: {}["key"], KeyError, "key"),
        (lambda: fail(TwoPartError("cannot", "be unpickled")), RuntimeError, "TwoPartError: cannot and be unpickled"),
        (lambda: bytes(1 << 60), vpack.VpackError, "out of memory"),
        (lambda: os._exit(3), vpack.VpackError, "ended with status 3; "),
        (lambda: signal.raise_signal(signal.SIGPROF), vpack.VpackError, "ended with SIGPROF; "),
        (lambda: signal.raise_signal(signal.SIGKILL), vpack.VpackError, "SIGKILL.*memory"),
    ],
)
def test_a_worker_fails_with_its_true_cause(task, kind, words):
    with in_background(task) as wait, pytest.raises(kind, match=words) as caught:
        wait()
    assert ("memory" in str(caught.value)) == ("memory" in words)


def test_a_hook_may_use_vpack_from_a_thread_of_its_own(tiny_source, tmp_path):
    class Plugin(tiny.Plugin):
        @vpack.hookimpl
        def client_documents(self, release, texts):
            documents = []
            writer = threading.Thread(target=lambda: documents.extend(vpack.generic_documents(release, texts)))
            writer.start()
            writer.join(timeout=120)
            return documents

    built = tiny.build(tiny_source, tmp_path / "out", Plugin(), graphs="stateless")
    assert len(built.manifest.documents) == 2
