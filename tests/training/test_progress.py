"""Where ``verbose="auto"`` shows its bar, and where it does not."""

import io
import threading

import joblib
import pytest

from sktabembed import TabEmbedEnsembleRegressor, TanhEmbedMLPRegressor
from sktabembed._clock import Deadline
from sktabembed._training import observers


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def shown(monkeypatch):
    """Return a function that gives what a call writes to a kind of stream, after a delay."""

    def run(call, stream=Terminal, delay=0):
        monkeypatch.setattr(observers, "DELAY", delay)
        monkeypatch.setattr("sys.stderr", stream := stream())
        call()
        return stream.getvalue()

    return run


def test_only_a_long_fit_in_a_terminal_shows_a_bar(shown, orders, quick):
    def fit(**options):
        return TanhEmbedMLPRegressor(**quick, **options).fit(*orders)

    assert "2/2" in shown(fit)
    assert not shown(fit, delay=600)
    assert not shown(fit, io.StringIO)
    assert not shown(lambda: fit(verbose=0))
    assert not shown(lambda: joblib.Parallel(2, "threading")([joblib.delayed(fit)()]))


def test_a_worker_process_shows_none_even_on_a_terminal(shown, orders, quick, monkeypatch):
    monkeypatch.setattr("multiprocessing.parent_process", object)
    assert not shown(lambda: TanhEmbedMLPRegressor(**quick).fit(*orders))


def test_an_ensemble_has_one_bar_and_prints_nothing(shown, brief, orders, quick, capsys):
    inner = [(name, TanhEmbedMLPRegressor(**quick)) for name in "ab"]
    model = TabEmbedEnsembleRegressor(estimators=["smooth", *inner], cv=2)
    bar = shown(lambda: model.fit(*orders))
    assert "3/3" in bar
    assert "Epochs" not in bar
    assert not capsys.readouterr().out


def test_a_fit_that_fails_leaves_no_thread_drawing(shown, orders):
    with pytest.raises(ValueError, match="inconsistent"):
        shown(lambda: TanhEmbedMLPRegressor().fit(orders[0], [1, 2]), delay=600)
    assert not [
        thread for thread in threading.enumerate() if isinstance(thread, observers.Progress)
    ]


@pytest.mark.parametrize(("deadline", "end"), [(Deadline(), 140), (Deadline(125), 125)])
def test_the_time_left_follows_the_pace_up_to_the_deadline(deadline, end, monkeypatch):
    progress = observers.Progress(False, deadline)
    for time, done in [(100, 2), (110, 4)]:  # A resumed fit, at five seconds an epoch.
        monkeypatch.setattr(observers, "now", lambda time=time: time)
        progress.update("Epochs", done, 10)
    assert progress.expected.end == end
