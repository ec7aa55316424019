"""How candidates are to be judged."""

from typing import Literal

from pydantic import Field

from kernelgym.schema.base import Frozen, Language
from kernelgym.schema.measurement import Effort

MAX_SOURCE_BYTES = 256 << 10
MAX_REPLY_BYTES = 4 << 20


class JudgeOptions(Frozen):
    language: Language = "triton"
    sandbox: Literal["auto", "docker", "local"] = "auto"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    arch: tuple[str, ...] = ()
    """Targets to compile for; the first decides the verdict. By default the GPU's own, or sm_90."""
    timeout_s: float = Field(default=30.0, gt=0, le=1e6)
    """For a candidate's own code over all correctness cases. Compiling and emulating have their own."""
    memory_gb: float = Field(default=8, gt=0, le=1e6)
    """Host memory for one candidate, in GiB."""
    effort: Effort = "quick"
    energy: bool | None = None
    """Whether to meter energy; by default only with thorough effort."""
    compile_baseline: bool = False
    """Whether to time `torch.compile` as a second baseline."""
