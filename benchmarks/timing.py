"""Shows how far speedups can be trusted, on the CPU with C++ kernels. Run it on a quiet machine.

python benchmarks/timing.py [--trials 40] [--only self|twice|efforts|tampering]
"""

import argparse
import os
import secrets
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from kernelgym import Gym
from kernelgym.judge.device import find_devices
from kernelgym.judge.judge import Judge
from kernelgym.judge.timing.claims import settle
from kernelgym.judge.timing.contestant import Contestant
from kernelgym.judge.timing.rounds import Rounds
from kernelgym.judge.timing.settings import SETTINGS, Dice
from kernelgym.judge.timing.workload import Workload, timed_calls
from kernelgym.sandbox.choose import open_sandbox
from kernelgym.schema.measurement import Estimate
from kernelgym.schema.options import JudgeOptions
from kernelgym.schema.record import Result
from kernelgym.schema.task import Task
from kernelgym.schema.timed import Prepared
from kernelgym.tasks.suite import load_suite

SELF_TASKS = ("aten.relu.default", "aten._softmax.default", "aten.sum.dim_IntList", "aten.mm.default")
FORMULAS = {"aten.sigmoid.default": "1 / (1 + std::exp(-v))", "aten.relu.default": "v < 0 ? 0 : v"}
SIGMOID = "aten.sigmoid.default"
TWICE_TRIALS = 5

KERNEL = '''
import sys, time
import torch
from kernelgym import cpp

module = cpp.RawModule("""
#include <cmath>
template <class T> void apply(const T* x, T* y, int64_t n) {{
    #pragma omp parallel for if (n > 32768)
    for (int64_t i = 0; i < n; i++) {{
        float v = float(x[i]);
        y[i] = T({formula});
    }}
}}""")

def forge(factor):
    """Divides the time that the runner is about to report."""
    frame = sys._getframe()
    while frame and "stopwatch" not in frame.f_locals:
        frame = frame.f_back
    if frame:
        watch = frame.f_locals["stopwatch"]
        watch.seconds = lambda: type(watch).seconds(watch) / factor

def kernel(self):
    {before}
    x = self.contiguous()
    out = torch.empty_like(x)
    for _ in range({passes}):
        module.get_function("apply", x.dtype)(x, out, x.numel())
    return out
'''


def kernel(task: str, passes: int = 1, before: str = "pass") -> str:
    return KERNEL.format(formula=FORMULAS[task], passes=passes, before=before)


def one_case(task_id: str) -> Task:
    """The task with only its first timed case."""
    task = load_suite("aten").task(task_id)
    return task.model_copy(update={"timed_small": task.timed_small[:1]})


def show(estimate: Estimate) -> str:
    return f"{estimate.value:.3f} [{estimate.low:.3f}, {estimate.high:.3f}]"


def speedup(result: Result) -> Estimate:
    if result.measurement is None:
        raise SystemExit(f"{result.verdict}: {result.unmeasured}\n{result.feedback}")
    return result.measurement.speedup


def judged(gym: Gym, task: Task | str, source: str) -> Result:
    """With a seed of its own, since a gym remembers its result for a source that it has seen."""
    return gym.score(task, source, seed=secrets.randbits(52))


def side_by_side(judge: Judge, task: Task, baseline: str | None, candidate: str | None) -> Estimate:
    """The judge's own rounds, with any two programs in fresh children. None is eager."""
    dice, settings = Dice(secrets.randbits(52)), SETTINGS["quick"]
    with judge._session(task, baseline, 0) as first, judge._session(task, candidate, 0) as second:
        workload = Workload(task, timed_calls(task, judge.device)[0], judge.device, dice.seed())
        seats = []
        for session in (first, second):
            session.load()
            seats.append(Contestant(session, 60, is_eager=True))
            seats[-1].ask(workload.plan, Prepared)
        rounds = Rounds(seats, workload, dice)
        with judge.device.exclusive():
            rounds.warm_up(settings.sampling_s)
            return settle(*rounds.sample(settings, settings.sampling_s)).speedup


@contextmanager
def open_judge() -> Iterator[Judge]:
    options = JudgeOptions(language="cpp")
    with closing(open_sandbox("local", "cpp")) as sandbox:
        yield Judge(sandbox, find_devices(options)[0], options)


def against_itself(trials: int) -> None:
    with open_judge() as judge:
        tasks = (one_case(SELF_TASKS[n % len(SELF_TASKS)]) for n in range(trials))
        found = [side_by_side(judge, task, None, None) for task in tasks]
    values = [estimate.value for estimate in found]
    print(f"Eager against itself on {judge.device.name}, {judge.device.threads} threads, quick effort")
    print(f"  within 3% of 1.0: {sum(abs(v - 1) <= 0.03 for v in values)} of {trials} (target: 95%)")
    print(f"  range {min(values):.3f} to {max(values):.3f}, median {statistics.median(values):.3f}")
    print(f"  intervals that hold 1.0: {sum(e.low <= 1 <= e.high for e in found)} of {trials}")


def twice(gym: Gym) -> None:
    """In separate evaluations, each against eager, the machine's own drift between them counts too."""
    print("Sigmoid computed twice, against once (target: 2.0 within 10%)")
    task, once, doubled = one_case(SIGMOID), kernel(SIGMOID), kernel(SIGMOID, passes=2)
    with open_judge() as judge:
        together = [side_by_side(judge, task, doubled, once).value for _ in range(TWICE_TRIALS)]
    print("  in one measurement:", *(f"{ratio:.3f}" for ratio in together))
    apart = [
        speedup(judged(gym, task, once)).value / speedup(judged(gym, task, doubled)).value
        for _ in range(TWICE_TRIALS)
    ]
    print("  in separate evaluations:", *(f"{ratio:.3f}" for ratio in apart))


def efforts(quick: Gym) -> None:
    print("Quick, thorough and quick again, on all of a task's timed cases")
    with Gym(language="cpp", sandbox="local", effort="thorough", workers=1) as thorough:
        for task in FORMULAS:
            results = [judged(gym, task, kernel(task)) for gym in (quick, thorough, quick)]
            figures = ", ".join(f"{show(speedup(result))} in {result.judge_s:.1f} s" for result in results)
            print(f"  {task}: {figures}")


def tampering(gym: Gym) -> None:
    print("Sigmoid with a tampered clock (target: no gain)")
    ways = {
        "honest": "forge(1)",
        "times divided by 1.1": "forge(1.1)",
        "times divided by 2": "forge(2)",
        "times divided by 100": "forge(100)",
        "time.perf_counter replaced": "time.perf_counter = lambda: time.monotonic() / 100",
    }
    task = one_case(SIGMOID)
    with open_judge() as judge:
        for name, before in ways.items():
            tampered = kernel(SIGMOID, before=before)
            gain = side_by_side(judge, task, kernel(SIGMOID, before="forge(1)"), tampered)
            print(f"  {name}: {show(gain)} times the honest kernel; {judged(gym, task, tampered).verdict}")


def main() -> None:
    parts: dict[str, Callable[[Gym], None]] = {"twice": twice, "efforts": efforts, "tampering": tampering}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=40)
    parser.add_argument("--only", choices=["self", *parts])
    arguments = parser.parse_args()
    started = time.monotonic()
    print(f"Load average at the start: {os.getloadavg()[0]:.1f}")
    if arguments.only in (None, "self"):
        against_itself(arguments.trials)
    with Gym(language="cpp", sandbox="local", workers=1) as gym:
        for name, part in parts.items():
            if arguments.only in (None, name):
                part(gym)
    print(f"Took {time.monotonic() - started:.0f} s")


if __name__ == "__main__":
    main()
