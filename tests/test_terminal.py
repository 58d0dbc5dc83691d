"""Progress shows where someone watches a long job, and nowhere else."""

import threading
import time

import pytest

from probreg import terminal


@pytest.fixture
def watching(monkeypatch):
    monkeypatch.setattr(terminal, "PATIENCE", 0)
    monkeypatch.setattr(terminal, "is_watched", lambda: True)
    monkeypatch.setattr(terminal, "_may_be_watched", lambda: True)


def test_a_long_call_shows_one_clock_and_leaves_no_thread(watching, capsys):
    @terminal.watched("Inner")
    def inner():
        shown = ""
        for _ in range(5000):
            if "Outer: 00:0" in (shown := shown + capsys.readouterr().err):
                break
            time.sleep(0.002)
        raise KeyboardInterrupt(shown)

    with pytest.raises(KeyboardInterrupt, match="Outer: 00:0") as stopped:
        terminal.watched("Outer")(inner)()
    assert "Inner" not in str(stopped.value)
    assert not [own for own in threading.enumerate() if "_tick" in own.name]
    assert not terminal._CLOCK.locked()


def test_steps_are_counted(watching, capsys):
    assert list(terminal.progress("abc", "Spelling", "letters", 3)) == ["a", "b", "c"]
    assert "Spelling:  33%" in capsys.readouterr().err


def test_a_script_shows_nothing(monkeypatch, capsys):
    monkeypatch.setattr(terminal, "PATIENCE", 0)
    assert terminal.watched("Adding")(sum)(terminal.progress([1, 2], "Adding", "terms", 2)) == 3
    assert not capsys.readouterr().err
