"""The bodies that the service and its client exchange."""

from pydantic import Field

from kernelgym.rl.reward import Basis
from kernelgym.schema.base import Frozen
from kernelgym.schema.record import Result
from kernelgym.schema.station import Station

TOKEN_VARIABLE = "KERNELGYM_TOKEN"
DEFAULT_CLIENT = "default"


class Submission(Frozen):
    task: str = Field(max_length=200, examples=["aten.relu.default"])
    reply: str = Field(description="A model's raw reply, or a candidate's source.")
    seed: int | None = Field(default=None, description="Replays an evaluation.")


class Batch(Frozen):
    items: list[Submission]


class Rewarded(Frozen):
    reward: float | None
    basis: Basis
    result: Result


class RewardedBatch(Frozen):
    items: list[Rewarded]


class Status(Frozen):
    station: Station
    workers: int
