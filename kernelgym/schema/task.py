"""A task as stored in a suite: one overload, and the cases that it is judged and timed on."""

from typing import Literal

from pydantic import Field

from kernelgym.schema.base import Frozen

TASK_FORMAT = 1

CaseKind = Literal[
    "ordinary",
    "arguments",  # an argument at a non-default value
    "boundary",  # sizes just off a block boundary
    "long",  # rows or inner dimensions of several thousand
    "strided",  # transposed or sliced inputs
    "broadcast",
    "size_one",
    "scalar",  # 0-dim tensors
    "empty",
    "extreme",  # very large or very negative values
    "nonfinite",
    "timed",
]


class Values(Frozen):
    """How a tensor's elements are drawn."""

    draw: Literal["normal", "uniform", "integers"] = "normal"
    mean: float = 0.0
    std: float = 1.0
    low: float = 0.0
    high: float = 1.0
    """`uniform` and `integers` draw from [low, high)."""
    special: tuple[float | Literal["nan", "inf", "-inf"], ...] = ()
    """Values scattered over the drawn ones."""
    run: int = 0
    """If set, each special value fills this many consecutive elements."""


class TensorSpec(Frozen):
    shape: tuple[int, ...]
    stride: tuple[int, ...] | None = None
    """In elements; contiguous when absent."""
    offset: int = 0
    dtype: str | None = None
    """As torch names it, without the prefix; the case's dtype when absent."""
    values: Values = Field(default_factory=Values)


class Named(Frozen):
    """A constant of torch's, such as `float32` or `channels_last`."""

    torch: str


Scalar = bool | int | float | str | None
Argument = Scalar | TensorSpec | Named | list[Scalar | TensorSpec]


class Case(Frozen):
    kind: CaseKind
    args: dict[str, Argument]
    """By the schema's names. An argument left out takes its default."""
    dtypes: tuple[str, ...] | None = None
    """The case is run once in each; the task's dtypes when absent."""


class Parameter(Frozen):
    name: str
    type: str
    """As the dispatcher's schema spells it."""
    default: str | None = None
    """A Python expression; absent for a required parameter."""
    keyword_only: bool = False


class Task(Frozen):
    format: int = TASK_FORMAT
    id: str
    """The overload as PyTorch prints it: `aten.add.Tensor`."""
    signature: str
    """The dispatcher's schema."""
    parameters: tuple[Parameter, ...]
    meaning: str
    family: str
    direction: Literal["forward", "backward"] = "forward"
    dtypes: tuple[str, ...] = ("float32", "float16", "bfloat16")
    compare: Literal["budget", "exact"] = "budget"
    """`exact` is for ops that are discrete or depend on the dtype: they must equal eager in that dtype."""
    moves_data: bool = False
    """Moving data is the task itself, so PyTorch's copies may not do it."""
    sized_by_data: bool = False
    """The output's shape depends on values, so host code may read a size that a kernel computed."""
    cases: tuple[Case, ...]
    timed: tuple[Case, ...] = ()
