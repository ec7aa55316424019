"""One watched call: putting the inputs under the watch, and accounting for the result."""

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import torch

from kernelgym.runner.watch.ledger import UNSEEN_WRITE, Block
from kernelgym.runner.watch.watch import Watch
from kernelgym.schema.record import Verdict
from kernelgym.tensors.codec import can_pack, map_tensors, storage_bytes, tensors_in

MAX_OUTPUTS = 256
_SMUGGLED = (
    "data that host code made, outside the candidate's kernels and PyTorch's copies, reached the result; "
    "tensors hold their true values only for those"
)


class Outcome(NamedTuple):
    """The inputs as the call left them, its result, and `Returned`'s account of that."""

    args: list[Any]
    kwargs: dict[str, Any]
    result: Any
    launched: bool
    staged: bool
    smuggled: str | None


class WatchedCalls:
    def __init__(self, watch: Watch, stop: Callable[[Verdict, str], NoReturn]) -> None:
        self._watch = watch
        self._ledger = watch.ledger
        self._stop = stop
        self._previous: list[torch.Tensor] = []

    def admit(self, inputs: Any, reuse_buffers: bool) -> Any:
        """The inputs between guard bands, marked as secret."""
        previous = iter(self._previous)

        def place(tensor: torch.Tensor) -> torch.Tensor:
            if reuse_buffers:
                placed = next(previous)
                storage_bytes(placed.untyped_storage()).copy_(storage_bytes(tensor.untyped_storage()))
            else:
                placed = self._ledger.house(tensor)
            if block := self._ledger.find(placed):
                block.inherit([], replacing=True)
                block.secret = block.is_input = True
            return placed

        inputs = map_tensors(place, inputs)
        self._previous = list(tensors_in(inputs))
        return inputs

    def account(self, args: list[Any], kwargs: dict[str, Any], result: Any) -> Outcome:
        result = self._plain(result, depth=2)
        # Detaching sheds any attribute that the candidate put on these objects.
        args, kwargs = map_tensors(torch.Tensor.detach, (args, kwargs))
        inputs = list(tensors_in((args, kwargs)))
        outputs = [t for t in tensors_in(result) if t.numel()]
        input_blocks = self._ledger.blocks_of(inputs)
        fresh = [block for block in self._ledger.blocks_of(outputs) if block not in input_blocks]
        if any(block.returned for block in fresh):
            self._stop(Verdict.INCORRECT, "the output shares memory with the output of an earlier call")
        for block in fresh:
            block.returned = True
        smuggled = any(
            _is_suspect(block, t) for t in outputs + inputs for block in self._ledger.blocks_of([t])
        )
        return Outcome(
            args,
            kwargs,
            map_tensors(lambda t: _compact(t) if self._ledger.find(t) in fresh else t, result),
            launched=any(block.launched for block in fresh + input_blocks),
            staged=any(self._was_staged(output) for output in outputs),
            smuggled=_SMUGGLED if smuggled else None,
        )

    def _plain(self, value: Any, depth: int) -> Any:
        if value is None or type(value) in (bool, int, float):
            return value
        if isinstance(value, list | tuple) and depth and len(value) <= MAX_OUTPUTS:
            return [self._plain(item, depth - 1) for item in value]
        if type(value) is not torch.Tensor:
            self._stop(Verdict.INCORRECT, f"it returned a {type(value).__name__}, not a plain torch.Tensor")
        tensor = torch.Tensor.detach(value)
        lazy = tensor.is_neg() or tensor.is_conj() or tensor._is_zerotensor()
        if (
            lazy
            or tensor.is_meta
            or tensor.is_nested
            or tensor.layout != torch.strided
            or not can_pack(tensor.dtype)
        ):
            self._stop(Verdict.INCORRECT, "it returned a tensor that does not hold plain, strided values")
        if self._watch.is_on_host(tensor):
            self._stop(Verdict.INCORRECT, "it returned a CPU tensor; create outputs with device=x.device")
        return tensor

    def _was_staged(self, output: torch.Tensor) -> bool:
        """Whether PyTorch had this very answer ready, and not merely as a plain copy of an input."""

        def is_answer(tensor: torch.Tensor) -> bool:
            if tensor.numel() != output.numel() or tensor.dtype != output.dtype:
                return False
            return torch.equal(_element_bytes(tensor), _element_bytes(output).to(tensor.device))

        return any(map(is_answer, self._watch.rules.rearranged)) and not any(map(is_answer, self._previous))


def _element_bytes(tensor: torch.Tensor) -> torch.Tensor:
    return storage_bytes(tensor.clone(memory_format=torch.contiguous_format).untyped_storage())


def _is_suspect(block: Block, tensor: torch.Tensor) -> bool:
    """Host code may honestly make a few constants, but not something as large as this."""
    return block.host_elements == UNSEEN_WRITE or block.host_elements >= max(tensor.numel(), 17)


def _compact(tensor: torch.Tensor) -> torch.Tensor:
    """An output may be a view of a large workspace, which need not cross the wire."""
    needed = tensor.numel() * tensor.element_size()
    return tensor.clone() if tensor.untyped_storage().nbytes() > 8 * needed + 4096 else tensor
