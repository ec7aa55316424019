"""The Python entry point: judges replies in sandboxes that it keeps warm."""

import os
import weakref
from collections.abc import Sequence
from typing import Literal, Self

from pydantic import ValidationError

from kernelgym.dispatch.pool import JudgePool
from kernelgym.errors import UsageError
from kernelgym.generate.extract import extract_code
from kernelgym.judge.source import source_fault
from kernelgym.rl.reward import default_reward
from kernelgym.schema.base import DeviceKind, Language, SandboxKind
from kernelgym.schema.measurement import Effort
from kernelgym.schema.options import MAX_REPLY_BYTES, JudgeOptions
from kernelgym.schema.record import Result, Verdict
from kernelgym.schema.task import Task
from kernelgym.tasks.ops import resolve_op
from kernelgym.tasks.suite import load_suite


class Gym:
    """Judges candidates. Safe across threads; up to `workers` evaluations run at once.

    A failure of the sandbox or the device is retried and then raised as InfrastructureError; it never
    becomes a verdict or a reward.
    """

    def __init__(
        self,
        *,
        suite: str | os.PathLike[str] = "aten",
        language: Language = "triton",
        sandbox: Literal["auto", "docker", "local"] = "auto",
        device: Literal["auto", "cpu", "cuda"] = "auto",
        arch: str | Sequence[str] = (),
        timeout: float | None = None,
        effort: Effort = "quick",
        energy: bool | None = None,
        compile_baseline: bool = False,
        memory_gb: float = 8,
        workers: int | None = None,
    ) -> None:
        if workers is not None and workers < 1:
            raise UsageError(f"workers must be at least 1, not {workers}")
        archs = [arch] if isinstance(arch, str) else arch
        given = {
            "language": language,
            "sandbox": sandbox,
            "device": device,
            "arch": [name.strip() for names in archs for name in names.split(",")],
            "timeout_s": timeout,
            "effort": effort,
            "energy": energy,
            "memory_gb": memory_gb,
            "compile_baseline": compile_baseline,
        }
        try:
            self.options = JudgeOptions.model_validate({k: v for k, v in given.items() if v is not None})
        except ValidationError as error:
            fault = error.errors()[0]
            name = str(fault["loc"][0]).removesuffix("_s")
            raise UsageError(f"bad {name} {fault['input']!r}: {fault['msg'].lower()}") from None
        self._suite = load_suite(os.fspath(suite))
        self._pool = JudgePool(self.options, workers)
        self._finalizer = weakref.finalize(self, self._pool.close)

    @property
    def workers(self) -> int:
        return self._pool.size

    @property
    def sandbox(self) -> SandboxKind:
        """The kind in use, once `auto` is settled."""
        return self._pool.first().sandbox.kind

    @property
    def device(self) -> DeviceKind:
        return self._pool.device.kind

    @property
    def device_name(self) -> str:
        return self._pool.device.name

    def start(self) -> None:
        """Opens a sandbox now rather than at the first call, raising if it cannot."""
        self._pool.first()

    def score(self, task: str | Task, reply: str, seed: int | None = None) -> Result:
        """Judges a model's raw reply, or a candidate's source. A result's `seed` replays it."""
        task = self._suite.task(task) if isinstance(task, str) else task
        if resolve_op(task.id) is None:
            raise UsageError(f"{task.id} is unavailable: the installed torch lacks it")
        if not isinstance(reply, str):
            raise UsageError(f"a reply is text, not {type(reply).__name__}")
        if len(reply) > MAX_REPLY_BYTES or len(reply.encode(errors="replace")) > MAX_REPLY_BYTES:
            feedback = f"the reply is over the limit of {MAX_REPLY_BYTES >> 20} MiB"
            return self._pool.first().refuse(task, Verdict.NO_CODE, feedback)
        source = extract_code(reply)
        if source is None:
            feedback = "the reply holds no program, or was cut off inside it"
            return self._pool.first().refuse(task, Verdict.NO_CODE, feedback)
        if fault := source_fault(source):
            return self._pool.first().refuse(task, Verdict.COMPILE_ERROR, fault)
        return self._pool.judge(task, source, seed)

    def reward(self, task: str | Task, reply: str) -> float | None:
        """0 for a failing verdict, more for a correct kernel the faster it is, and None for `needs_gpu`."""
        return default_reward(self.score(task, reply))

    def close(self) -> None:
        """Ends the sandboxes, and any evaluation in flight."""
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
