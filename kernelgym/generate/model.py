"""What a run asks of a model, and the ways in which a provider can fail to answer."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass

from kernelgym.errors import InfrastructureError
from kernelgym.generate.baseline import write_kernel
from kernelgym.generate.episode import Episode
from kernelgym.schema.reply import Reply
from kernelgym.schema.task import Task


class ProviderError(InfrastructureError):
    """A request failed, retries included."""


class RequestRejected(ProviderError):
    """The provider found fault with this request: its settings, its length or its content."""


class OutOfCredit(ProviderError):
    """No later request can succeed either."""


@dataclass(frozen=True)
class Request:
    task: Task
    sample: int
    episode: Episode


class Model(ABC):
    heard_at = 0.0
    """When, by the monotonic clock, part of a reply last arrived over the network."""

    @abstractmethod
    def reply(self, request: Request) -> Reply:
        """Called from many threads. A UsageError means that no request can succeed."""


class Baseline(Model):
    """The rule-based generator. It reads the task, not the prompt."""

    def __init__(self, tasks: Iterable[Task], language: str) -> None:
        # Now, on one thread: it uses `ast.parse`, which fails now and then when Python 3.11 runs two at once.
        self._sources = {task.id: write_kernel(task, language) for task in tasks}

    def reply(self, request: Request) -> Reply:
        return Reply(reply=self._sources[request.task.id] or "")
