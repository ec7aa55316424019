"""How candidates are to be judged."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationError

from kernelgym.errors import UsageError
from kernelgym.schema.base import Frozen, Language
from kernelgym.schema.measurement import Effort
from kernelgym.schema.task import DtypeName

MAX_SOURCE_BYTES = 256 << 10
MAX_REPLY_BYTES = 4 << 20


def _listed(given: Any) -> Any:
    """Takes `a,b` for `["a", "b"]`, also as an entry of a list."""
    entries = [given] if isinstance(given, str) else given
    if not isinstance(entries, list | tuple):
        return given
    return tuple(dict.fromkeys(" ".join(map(str, entries)).replace(",", " ").replace("torch.", "").split()))


class JudgeOptions(Frozen):
    language: Language = "triton"
    sandbox: Literal["auto", "docker", "local"] = "auto"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    arch: Annotated[tuple[str, ...], BeforeValidator(_listed)] = ()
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
    entry: str = Field(default="kernel", pattern=r"^[^\W\d]\w*$")
    """The function to call."""
    dtypes: Annotated[tuple[DtypeName, ...], BeforeValidator(_listed)] = ()
    """Judge only the cases in these; all of them when empty."""


def parse_options(**given: Any) -> JudgeOptions:
    """From what a user typed, where None leaves the default."""
    try:
        return JudgeOptions.model_validate(
            {name: value for name, value in given.items() if value is not None}
        )
    except ValidationError as error:
        fault = error.errors()[0]
        name = str(fault["loc"][0]).removesuffix("_s")
        raise UsageError(f"bad {name} {fault['input']!r}: {fault['msg'].lower()}") from None
