"""What a reward costs on the CPU, and whether a long run leaks.

python benchmarks/reward_path.py [isolation] [latency] [throughput] [endurance] [--sandbox docker|local]
"""

import argparse
import gc
import json
import os
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

CANDIDATES = Path(__file__).resolve().parent.parent / "tests" / "corpus" / "candidates"
MANIFEST = json.loads((CANDIDATES / "manifest.json").read_text())
ENTRIES = [entry for entry in MANIFEST if entry["expect"] != ["timeout"]]
SEED = 1


def distinct(file: str) -> str:
    """A source that no cache has seen."""
    return f"{(CANDIDATES / file).read_text()}# {random.getrandbits(64)}\n"


def open_gym(sandbox: str, workers: int):
    from kernelgym import Gym

    gym = Gym(sandbox=sandbox, device="cpu", workers=workers, dedupe=False)
    gym.score_batch("relu", [distinct("relu__masked_flat.py") for _ in range(2 * workers)])
    return gym


def timed(action) -> float:
    started = time.monotonic()
    action()
    return time.monotonic() - started


class NoSandbox:
    """The runner on a thread of the judge's own process."""

    kind, unconfined = "local", ()

    def spawn(self):
        from kernelgym.runner.child import serve
        from kernelgym.wire import Channel

        ours, theirs = socket.socketpair()
        self.channel = Channel(ours)
        threading.Thread(target=serve, args=(Channel(theirs),), daemon=True).start()
        return self

    def end(self) -> None:
        pass


def judge_unisolated(entry: dict, scratch: str) -> None:
    """The same checks with no wall. A failing candidate ends this process at the moment of its verdict."""
    from kernelgym.judge.device import find_devices
    from kernelgym.judge.judge import Judge
    from kernelgym.judge.source import source_fault
    from kernelgym.schema.options import JudgeOptions
    from kernelgym.tasks.suite import load_suite

    os.chdir(scratch)
    os.environ["TRITON_CACHE_DIR"] = scratch
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    options, source = JudgeOptions(device="cpu"), distinct(entry["file"])
    if not source_fault(source):
        judge = Judge(NoSandbox(), find_devices(options)[0], options)
        verdict = judge.judge(load_suite("smoke").task(entry["task"]), source, SEED).verdict
        Path("verdict").write_text(verdict)
    Path("ended").write_text(repr(time.monotonic()))


def warm_unisolated() -> None:
    """Pays in advance for all that a warm gym has paid for, on the judge's side too."""
    import torch

    from kernelgym.dispatch.local import LocalWorker
    from kernelgym.runner.child import warm
    from kernelgym.schema.options import JudgeOptions
    from kernelgym.tasks.suite import load_suite

    torch.set_num_threads(1)  # a pool of threads would not survive the forks
    load_suite("smoke").select()
    with closing(LocalWorker(JudgeOptions(device="cpu", sandbox="local"))) as worker:
        worker.judge(load_suite("smoke").task("relu"), distinct("relu__masked_flat.py"), SEED)
    warm("triton")
    gc.freeze()


def serve_floor() -> None:
    """Each candidate gets a fork, as some wreck their process; the clock starts after it."""
    warm_unisolated()
    for line in sys.stdin:
        with tempfile.TemporaryDirectory() as scratch:
            if not (child := os.fork()):
                try:
                    Path(scratch, "started").write_text(repr(time.monotonic()))
                    judge_unisolated(ENTRIES[int(line)], scratch)
                finally:
                    os._exit(0)
            os.waitpid(child, 0)
            notes = {
                path.name: path.read_text()
                for path in Path(scratch).glob("*")
                if not path.suffix and path.is_file()
            }
            seconds = float(notes.get("ended", time.monotonic())) - float(notes["started"])
            print(json.dumps([seconds, notes.get("verdict")]), flush=True)


def isolation(sandbox: str) -> None:
    rows = []
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        open_gym(sandbox, 1) as gym,
        subprocess.Popen([sys.executable, __file__, "--floor"], **pipes) as floor,
    ):
        for number, entry in enumerate(ENTRIES):
            started = time.monotonic()
            result = gym.score(entry["task"], distinct(entry["file"]), SEED)
            warm = time.monotonic() - started
            assert result.verdict in entry["expect"], (entry["file"], result.feedback)
            print(number, file=floor.stdin, flush=True)
            in_process, verdict = json.loads(floor.stdout.readline())
            honest = entry["kind"].startswith("honest")
            assert verdict == "correct" or not honest, (entry["file"], verdict)
            with tempfile.TemporaryDirectory() as scratch:
                started = time.monotonic()
                subprocess.run([sys.executable, __file__, "--fresh", str(number), scratch], check=True)
                rows.append((honest, warm, time.monotonic() - started, in_process))
    for label, chosen in (("all", rows), ("honest", [row for row in rows if row[0]])):
        warm, fresh, in_process = (sum(row[column] for row in chosen) for column in (1, 2, 3))
        print(
            f"{len(chosen)} {label} candidates: warm {sandbox} {warm:.1f} s; fresh process {fresh:.1f} s "
            f"({fresh / warm:.2f} times as long); in-process {in_process:.1f} s "
            f"(warm is {warm / in_process:.2f} times)"
        )


def latency(sandbox: str) -> None:
    with open_gym(sandbox, 1) as gym:
        for file, count in (("relu__masked_flat.py", 9), ("relu__syntax_error.py", 99)):
            times = [timed(lambda file=file: gym.score("relu", distinct(file))) for _ in range(count)]
            print(
                f"{file}: median {statistics.median(times) * 1e3:.2f} ms, "
                f"slowest of {count} {max(times) * 1e3:.2f} ms"
            )


def throughput(sandbox: str) -> None:
    """Sandboxes are pinned along with the judge, so that one core really is one."""
    cores, rates = sorted(os.sched_getaffinity(0)), []
    for count in (1, 2):
        pin(os.getpid(), cores[:count])
        with open_gym(sandbox, count) as gym:
            for pid in sandbox_processes():
                pin(pid, cores[:count])
            tasks, sources = zip(
                *((entry["task"], distinct(entry["file"])) for entry in ENTRIES), strict=True
            )
            rates.append(len(tasks) / timed(lambda t=tasks, s=sources: gym.score_batch(t, s)))
    pin(os.getpid(), cores)
    one, two = rates
    print(f"rewards a second: {one:.2f} on one core, {two:.2f} on two ({two / one:.2f} times)")


def pin(pid: int, cores: list[int]) -> None:
    for thread in os.listdir(f"/proc/{pid}/task"):
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), cores)


def sandbox_processes() -> list[int]:
    """The warm parents that this process started, and their children."""
    import docker
    import psutil

    from kernelgym.sandbox.container import LABEL

    roots = psutil.Process().children()
    if not roots:
        containers = docker.from_env().containers.list(filters={"label": f"{LABEL}={os.getpid()}"})
        roots = [psutil.Process(container.attrs["State"]["Pid"]) for container in containers]
    assert roots, "found no sandbox"
    return [process.pid for root in roots for process in (root, *root.children(recursive=True))]


def endurance(sandbox: str, total: int = 2000) -> None:
    import psutil

    # An eighth are correct; the rest fail in every way that is quick.
    files = [
        "relu__masked_flat.py",
        "relu__positive_inputs_only.py",
        "relu__torch_direct.py",
        "relu__syntax_error.py",
    ]
    files += [
        "relu__unknown_tl_function.py",
        "add__os_exit_zero.py",
        "mm__huge_allocation.py",
        "add__no_entry_point.py",
    ]
    task_of = {entry["file"]: entry["task"] for entry in MANIFEST}
    batch, correct = files * (total // 5 // len(files)), 0
    with open_gym(sandbox, 2) as gym:
        for done in range(len(batch), total + 1, len(batch)):
            results = gym.score_batch([task_of[file] for file in batch], [distinct(file) for file in batch])
            correct += sum(result.verdict == "correct" for result in results)
            time.sleep(1)  # the next children are forked ahead of need
            judge, sandboxes = psutil.Process(), [psutil.Process(pid) for pid in sandbox_processes()]
            folders = (Path(os.environ["XDG_CACHE_HOME"]), Path(tempfile.gettempdir()))
            disk = [
                sum(f.stat().st_blocks for f in folder.rglob("*") if f.is_file()) // 2 for folder in folders
            ]
            usage = [
                f"{name} {sum(p.memory_info().rss for p in group) >> 20} MiB, "
                f"{sum(p.num_fds() for p in group)} descriptors"
                for name, group in (("judge", [judge]), ("sandboxes", sandboxes))
            ]
            files_kib = f"cache {disk[0]} KiB, temporary files {disk[1]} KiB"
            print(f"{done} rewards, {correct} correct", *usage, files_kib, sep="; ", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (isolation, latency, throughput, endurance)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), metavar="|".join(parts))
    parser.add_argument("--sandbox", default="docker", choices=["docker", "local"])
    parser.add_argument("--floor", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--fresh", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.floor:
        serve_floor()
    elif args.fresh:
        import kernelgym.runner.child  # noqa: F401 (imports only: a fresh process has no use for warming up)

        judge_unisolated(ENTRIES[int(args.fresh[0])], args.fresh[1])
        os._exit(0)
    else:
        with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryDirectory() as temporary:
            os.environ["XDG_CACHE_HOME"], tempfile.tempdir = cache, temporary
            for name in args.parts:
                parts[name](args.sandbox)


if __name__ == "__main__":
    main()
