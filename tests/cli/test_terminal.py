import queue

from ferrule.cli import terminal


def test_redirected_progress_is_said_even_while_no_step_ends(monkeypatch):
    lines = queue.SimpleQueue()
    monkeypatch.setattr(terminal, "note", lines.put)
    monkeypatch.setattr(terminal, "_SECONDS_BETWEEN_LINES", 0.001)
    with terminal.progress("reading") as report:
        assert lines.get(timeout=60).endswith(" s: reading")
        report("compiling", 3, 40)
        later = (lines.get(timeout=60) for _ in range(10_000))
        assert any(line.endswith(" s: compiling 3/40") for line in later)


def test_quick_work_says_nothing(capsys):
    with terminal.progress("reading") as report:
        report("compiling", 3, 40)
    assert capsys.readouterr() == ("", "")
