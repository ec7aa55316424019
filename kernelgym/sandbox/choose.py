"""Opens the sandbox that was asked for, or the best one that works here."""

import os
from functools import partial
from typing import Literal

from kernelgym.errors import InfrastructureError
from kernelgym.sandbox.base import Limits, Sandbox
from kernelgym.sandbox.control import Setup
from kernelgym.sandbox.local import LocalHost
from kernelgym.sandbox.warm import WarmSandbox
from kernelgym.schema.base import Language


def open_sandbox(
    kind: Literal["auto", "docker", "local"],
    language: Language,
    gpu_uuid: str | None = None,
    limits: Limits = Limits(),  # noqa: B008 (frozen)
) -> Sandbox:
    """Returns once the parent is warm."""
    if kind == "docker":
        raise InfrastructureError("the docker sandbox is not available")
    setup = Setup(
        language=language, gpu=bool(gpu_uuid), limits=limits, private=(os.getcwd(), os.path.expanduser("~"))
    )
    return WarmSandbox("local", partial(LocalHost, gpu_uuid), setup)
