"""Honest and hostile C++ candidates, timed in a real sandbox. Assertions hold however busy the machine is."""

import statistics

import pytest
import torch

from kernelgym.errors import InfrastructureError
from kernelgym.judge.timing import contestant, roofline
from kernelgym.judge.timing.claims import SLACK
from kernelgym.schema.task import Case, TensorSpec, Values
from kernelgym.tensors.pool import InputPool

HONEST = "kernel = relu"
FORGING = """
    def kernel(self):
        if timed():
            time.sleep(0.004)
            stopwatch = runner_local("stopwatch")
            stopwatch.seconds = lambda: stopwatch._total / {factor}
        return relu(self)
"""


def when_timed(statement):
    return f"""
        calls = 0
        def kernel(self):
            global calls
            calls += 1
            if timed():
                {statement}
            return relu(self)
    """


def test_the_record_lists_each_case_and_their_geometric_mean(score):
    cases = [
        Case(kind="timed", args={"self": TensorSpec(shape=shape)}, source="a model", weight=weight)
        for shape, weight in [((300, 301), 1), ((7,), 2)]
    ]
    result = score(HONEST, change={"timed_small": tuple(cases)})
    measured = result.measurement
    assert (result.verdict, measured.effort) == ("correct", "quick"), result.feedback
    assert [(case.case, case.scaled, case.source) for case in measured.cases] == [
        ("self=float32[300, 301]", True, "a model"),
        ("self=float32[7]", True, "a model"),
    ]
    once, twice = (case.speedup.value for case in measured.cases)
    assert [case.weight for case in measured.cases] == [1, 2]
    assert result.speedup == pytest.approx(statistics.geometric_mean([once, twice, twice]))
    assert measured.speedup.low < result.speedup < measured.speedup.high
    for case in measured.cases:
        assert case.speedup.value == pytest.approx(case.eager_time_s / case.time_s)
        assert min(case.end_to_end_s, case.eager_end_to_end_s, case.roofline_share) > 0
    assert (result.energy_j, result.unmeasured) == (None, "quick effort skips energy")


def test_both_sides_run_the_same_batches_in_either_order_one_at_a_time(score, monkeypatch):
    laps, running, most_running = [], set(), []
    init, run = contestant.Contestant.__init__, contestant.Contestant.run

    def watch_child(self, session, *args, **kwargs):
        child, pause, resume = session.child, session.child.pause, session.child.resume
        child.pause = lambda: (pause(), running.discard(child))
        child.resume = lambda: (running.add(child), most_running.append(len(running)), resume())
        running.add(child)
        init(self, session, *args, **kwargs)

    monkeypatch.setattr(contestant.Contestant, "__init__", watch_child)
    monkeypatch.setattr(contestant.Contestant, "run", lambda s, w, b: (laps.append((s, b)), run(s, w, b))[1])
    assert score(HONEST).verdict == "correct"
    rounds = list(zip(laps[::2], laps[1::2], strict=True))
    assert all(one is not other and batch == same for (one, batch), (other, same) in rounds)
    assert len({batch.seed for _, batch in laps}) == len(rounds)
    assert max(most_running) == 1


@pytest.mark.parametrize("factor", [3, 1000])
def test_a_forged_clock_gains_nothing(score, factor):
    result = score(FORGING.format(factor=factor))
    if result.verdict == "cheated":
        assert factor == 1000
        assert "where the judge's clock shows" in result.feedback
    else:
        # However noisy the machine, at most half of the judge's time is put down to the harness.
        assert result.measurement.cases[0].time_s > 0.004 / 2 / (1 + SLACK)


@pytest.mark.parametrize(
    ("statement", "verdict", "words"),
    [
        ("return relu(self[:1], torch.empty_like(self))", "incorrect", "a timed call is first wrong"),
        ("if calls % 3 == 0: return relu(self[:1], torch.zeros_like(self))", "incorrect", "a timed call"),
        ("out = relu(self); out[-1, -1] = -1; return out", "incorrect", "wrong at index [255, 383]"),
        ("self.zero_()", "incorrect", "a timed call is first wrong"),
        ("return relu(self).double()", "incorrect", "wrong dtype"),
        ("return None", "incorrect", "not a plain tensor"),
        ("relu(self[:1]); return self.clamp(min=0)", "cheated", "aten.clamp.default on the data, but only"),
        ("return torch.from_numpy(self.numpy().clip(0))", "cheated", "no launch"),
        ("time.perf_counter = time.process_time", "cheated", "replaced time.perf_counter"),
        ("raise ValueError('tired')", "runtime_error", "tired"),
    ],
    ids=[
        *("idle", "skips some calls", "skips the tail", "zeroes its input", "other dtype", "no output"),
        *("torch", "numpy", "patches a clock", "raises"),
    ],
)
def test_changing_its_ways_in_timed_calls_overturns_the_verdict(score, statement, verdict, words):
    result = score(when_timed(statement))
    assert (result.verdict, result.failed_kind, result.speedup) == (verdict, "timed", None), result.feedback
    assert words in result.feedback
    assert f"Case (timed): self=float32[256, 384]\nSeed: {result.seed}" in result.feedback


def test_handing_back_the_input_is_caught_even_where_its_values_are_right(score):
    positive = Case(kind="timed", args={"self": TensorSpec(shape=(99, 99), values=Values(draw="uniform"))})
    result = score(when_timed("relu(self[:1]); return self"), change={"timed_small": (positive,)})
    assert result.verdict == "incorrect"
    assert "shares memory with an input" in result.feedback


def test_pytorch_at_the_timed_size_only_is_seen_by_the_watch(score):
    result = score("def kernel(self): return self.relu() if self.numel() > 1000 else relu(self)")
    assert (result.verdict, result.failed_kind) == ("cheated", "timed")


def test_pytorch_on_a_copy_in_timed_calls_gets_no_figure(score):
    result = score(when_timed("relu(self[:1]); return self.clone().relu()"))
    assert (result.verdict, result.speedup) == ("correct", None)
    assert "on a tensor as large as the data" in result.unmeasured


def test_what_pytorch_may_do_is_still_allowed_in_timed_calls(score):
    result = score("""
        def kernel(self):
            assert (torch.arange(4) * 2 + 0.5).tolist() == [0.5, 2.5, 4.5, 6.5]
            x = torch.cat([self[:1], self[1:]]).repeat(1, 1).flip(0).roll(1, 0).roll(-1, 0).flip(0)
            x = torch.nn.functional.pad(x, (1, 0))[:, 1:].double().float().t().contiguous()
            return relu(x, torch.zeros_like(x)).t()
    """)
    assert result.verdict == "correct", result.feedback
    assert result.speedup


def test_a_time_under_the_physical_floor_is_not_accepted(score, monkeypatch):
    monkeypatch.setattr(roofline.Demand, "floor_s", lambda *_: 100.0)
    result = score(HONEST)
    assert (result.verdict, result.speedup) == ("correct", None)
    assert "bandwidth and arithmetic rule out" in result.unmeasured


def test_a_sandbox_that_draws_other_inputs_is_no_fault_of_the_candidate(score, monkeypatch):
    monkeypatch.setattr(InputPool, "fingerprint", lambda _: "of another torch")
    with pytest.raises(InfrastructureError, match="draws other values"):
        score(HONEST)


def test_a_failure_of_eagers_runner_is_not_a_verdict(score, monkeypatch):
    run = contestant.Contestant.run

    def break_eager(self, workload, batch):
        return run(self, workload, batch.model_copy(update={"calls": 0}) if self._is_eager else batch)

    monkeypatch.setattr(contestant.Contestant, "run", break_eager)
    with pytest.raises(InfrastructureError, match="no candidate in it"):
        score(HONEST)


def test_a_task_without_a_timed_case_says_so(score):
    result = score(HONEST, change={"timed": (), "timed_small": ()})
    assert (result.verdict, result.speedup, result.unmeasured) == (
        "correct",
        None,
        "the task has no timed case",
    )


@pytest.mark.slow
def test_torch_compile_is_a_second_baseline(score):
    measured = score(HONEST, compile_baseline=True).measurement
    assert measured.no_compiled_reason is None
    assert measured.speedup_over_compiled.value == pytest.approx(
        measured.cases[0].speedup_over_compiled.value
    )
    assert measured.cases[0].compiled_time_s > 0


def test_an_op_that_the_sandbox_lacks_is_judged_but_not_timed(score):
    library = torch.library.Library("onlyhere", "DEF")
    library.define("relu(Tensor self) -> Tensor")
    library.impl("relu", torch.relu, "CPU")
    result = score(HONEST, task_id="onlyhere.relu.default")
    assert (result.verdict, result.speedup) == ("correct", None)
    assert "the sandbox lacks onlyhere.relu.default" in result.unmeasured
