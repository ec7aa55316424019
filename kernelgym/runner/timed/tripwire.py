"""Notices PyTorch's arithmetic in timed calls, when the watch is off and a candidate can tell.

Each op that computes gets a kernel of ours at a dispatch key that every call passes and that such ops leave
empty. Allocating, viewing and copying do not touch it, so an honest candidate runs at full speed.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import torch
from torch._ops import OpOverload

from kernelgym.runner.watch.policy import Role, role_of
from kernelgym.tensors.codec import tensors_in
from kernelgym.tensors.pool import InputPool

_KEY = "BackendSelect"
_SMALL_ELEMENTS = 4096


@functools.cache
def computing_ops() -> list[OpOverload]:
    """The others are made of these."""
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    ops = []
    for name in torch._C._dispatch_get_all_op_names():
        if name.startswith("aten::") and not has_kernel(name, _KEY):
            packet, _, overload = name.removeprefix("aten::").partition(".")
            if any(has_kernel(name, key) for key in ("CPU", "CUDA", "CompositeExplicitAutograd")):
                ops.append(getattr(getattr(torch.ops.aten, packet), overload or "default"))
    return [op for op in ops if role_of(op) is Role.COMPUTE]


class Tripwire:
    def __init__(self, pool: InputPool, cheated: Callable[[str], NoReturn]) -> None:
        self.suspect: str | None = None
        """An op on something as large as the data, which may be a copy of it or the candidate's own table."""
        self._pool = pool
        self._large = max(pool.largest_input, _SMALL_ELEMENTS)
        self._cheated = cheated
        self._library = torch.library.Library("aten", "IMPL")
        for op in computing_ops():
            self._library.impl(op, functools.partial(self._trip, op), _KEY, with_keyset=True)

    @contextmanager
    def ignoring(self) -> Iterator[None]:
        """For the runner's own indexing of outputs."""
        suspect = self.suspect
        yield
        self.suspect = suspect

    def remove(self) -> None:
        self._library._destroy()

    def _trip(self, op: OpOverload, keys: Any, *args: Any, **kwargs: Any) -> Any:
        tensors = [tensor for tensor in tensors_in((args, kwargs)) if tensor.layout == torch.strided]
        if any(map(self._pool.holds, tensors)):
            self._cheated(f"PyTorch computed {op} on the data, but only in calls that were being timed")
        if any(tensor.is_floating_point() and tensor.numel() >= self._large for tensor in tensors):
            self.suspect = str(op)
        # The 2 in `x * 2` reaches a Python kernel as a number, and must go on as a tensor again.
        operands = [
            torch.tensor(value, dtype=torch.result_type(tensors[0], value) if tensors else None)
            if isinstance(value, int | float | complex) and isinstance(parameter.type, torch.TensorType)
            else value
            for value, parameter in zip(args, op._schema.arguments, strict=False)
        ]
        return op.redispatch(keys.remove(torch._C.DispatchKey.BackendSelect), *operands, **kwargs)
