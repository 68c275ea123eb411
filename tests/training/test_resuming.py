"""An interrupted run goes on where it stopped."""

import signal
import threading

import pytest

import vpack
from support import tiny
from support.cli import invoke
from vpack.training.checkpoint import working_folder

LANGUAGE = vpack.Language("xx", tiny.Plugin())


class PowerCutError(Exception):
    """Unlike Ctrl-C, it gives the run no chance to save."""


def stopping_at(done, error=KeyboardInterrupt):
    def progress(step):
        if (step.stage, step.done) == ("Training", done):
            raise error

    return progress


@pytest.fixture
def train(text, tmp_path, tiny_source):
    return lambda name="model", **options: vpack.train(
        LANGUAGE, text, tmp_path / name, **{"steps": 4, "source": tiny_source, **options}
    )


@pytest.mark.parametrize("options", [{"source": None}, {"vocabulary": 300}], ids=["new", "cut"])
def test_it_ends_with_the_bytes_of_a_run_that_never_stopped(train, tmp_path, monkeypatch, options):
    with pytest.raises(KeyboardInterrupt):
        train(progress=stopping_at(1), **options)
    with monkeypatch.context() as patch:
        patch.setattr("vpack.training.loop._SAVE_SECONDS", 0)
        with pytest.raises(PowerCutError):
            train(progress=stopping_at(2, PowerCutError), **options)
    resumed, whole = train(**options), train("whole", **options)
    assert (resumed.resumed_at, whole.resumed_at, resumed.losses) == (2, 0, whole.losses)
    assert vpack.read_bundle(resumed.output).sha256 == vpack.read_bundle(whole.output).sha256
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "text.txt", "whole"]


def test_an_interruption_during_an_update_lets_it_finish(train, monkeypatch, request):
    from vpack.training import loop

    def interrupting(optimizers, step, steps):
        if step == 1:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        set_rates(optimizers, step, steps)

    # A job that a shell starts in the background ignores Ctrl-C.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    set_rates = loop.set_rates
    with monkeypatch.context() as patch:
        patch.setattr(loop, "set_rates", interrupting)
        with pytest.raises(KeyboardInterrupt):
            train()
    resumed = train()
    assert (resumed.resumed_at, resumed.losses) == (2, train("whole").losses)


def test_a_finished_run_whose_bundle_was_not_written_is_kept(train, tmp_path):
    def taking_the_place(step):
        if step.done == step.total:
            (tmp_path / "model").write_text("mine")

    with pytest.raises(vpack.InputError, match="is a file"):
        train(progress=taking_the_place)
    (tmp_path / "model").unlink()
    assert train().resumed_at == 4


def test_not_even_force_gives_up_a_run_with_other_settings_or_a_damaged_one(train, text, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(progress=stopping_at(1))
    checkpoint = tmp_path / "model.training/checkpoint.pt"
    saved = checkpoint.read_bytes()
    text.write_text(text.read_text("utf-8") + "\nOne more line.", encoding="utf-8")
    with pytest.raises(vpack.InputError, match=r"had another --text and no --vocabulary and --seed 0; repeat its"):
        train(seed=1, vocabulary=300, force=True)
    assert checkpoint.read_bytes() == saved
    checkpoint.write_bytes(saved[:5000])
    with pytest.raises(vpack.InputError, match=r"damaged; delete .*model\.training to start again"):
        train(force=True)


def test_two_runs_do_not_share_an_output(train, tmp_path):
    with working_folder(tmp_path / "model"), pytest.raises(vpack.InputError, match="another run is training it"):
        train()


def test_the_command_says_how_to_go_on(text, tmp_path, tiny_source, monkeypatch):
    command = ("train", "--lang", "xx", "--text", text, "--from", tiny_source, "--steps", 2, "--output", tmp_path / "m")
    with monkeypatch.context() as patch:
        patch.setattr("vpack.cli.output._logged_progress", lambda: stopping_at(1))
        stopped = invoke(*command)
    assert (stopped.exit_code, "Run the same command" in stopped.stderr) == (130, True)
    assert "going on from step 1" in invoke(*command).stdout
