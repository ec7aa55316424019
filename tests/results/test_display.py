import io

import pytest
from rich.console import Console

from kernelgym.cli.display import print_summary


def summary(folder, rank_by="speedup", width=80):
    console = Console(file=io.StringIO(), width=width)
    print_summary(folder, rank_by, console)
    return [" ".join(line.split()) for line in console.file.getvalue().splitlines()]


@pytest.fixture
def small(make_run, record):
    records = [
        record("slow", speedup=0.5, joules=0.25),
        record("wrong", "incorrect"),
        record("fast", speedup=2, joules=0.5),
    ]
    return make_run(records, tasks=["slow", "wrong", "fast", "lost", "waiting"], errors=[{"task": "lost"}])


def test_a_small_suite_shows_every_task(small):
    lines = summary(small)
    assert lines[4:9] == [
        "*1 fast correct 2.00x 1.98-2.02 500 mJ 2.00x",
        "*2 slow correct 0.50x 0.49-0.51 250 mJ 4.00x",
        "wrong incorrect",
        "lost infrastructure_error",
        "waiting not_run",
    ]
    assert "Pass rate: 40.0% (2 of 5 tasks)" in lines
    assert "Verdicts: 2 correct, 1 incorrect, 1 infrastructure_error, 1 not_run" in lines
    assert any(line.startswith("Unfinished: 1 infrastructure error, 1 attempt not run") for line in lines)


def test_ranking_by_energy_reorders_the_table(small):
    assert summary(small, "energy")[4].startswith("*1 slow")


def test_unmeasured_figures_have_a_reason_and_no_column(make_run, record):
    lines = summary(make_run([record("a", unmeasured="no GPU")], model="baseline"))
    assert "not an LLM" in lines[0]
    assert lines[2] == "task verdict"
    assert lines[-1] == "Speedup and energy: not measured (no GPU)"


def test_a_narrowed_run_says_so(make_run, record):
    assert "aten narrowed to float32" in summary(make_run([record("a")], dtypes=["float32"]))[0]


def test_many_samples_show_the_best_of_each_task(make_run, record):
    records = [record("a", speedup=1 + n, sample=n) for n in range(30)]
    records += [record("b", "timeout" if n else "crashed", sample=n) for n in range(30)]
    lines = summary(make_run(records, samples=30))
    assert lines[4].startswith("1 a 29 correct 30/30 30.00x")
    assert lines[5] == "b 1 timeout 0/30"


def test_a_large_suite_fits_a_screen(make_run, record):
    records = [record(f"t{n}", speedup=1.1**n) if n < 100 else record(f"t{n}", "no_code") for n in range(500)]
    lines = summary(make_run(records))
    assert len(lines) < 35
    assert "pointwise 500 100 400 no_code" in lines
    assert any(line.startswith("1 t99 correct") for line in lines)


def test_model_text_cannot_drive_the_terminal(make_run, record):
    text = "[/bold][link=x]\x1b]0;title\x07"
    folder = make_run(
        [record(text, unmeasured=text)], tasks=[text, "b"], model=text, errors=[{"task": "b", "error": text}]
    )
    shown = "\n".join(summary(folder, width=200))
    assert shown.count("[/bold][link=x]\\x1b]0;title\\x07") == 4
    assert "\x1b" not in shown
