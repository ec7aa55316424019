"""Sees each PyTorch op that host code runs: refuses arithmetic, and carries true bytes through copies."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NoReturn

import torch
from torch._C import DispatchKey, DispatchKeySet
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from kernelgym.runner.watch.gate import bookkeeping, is_trusted
from kernelgym.runner.watch.ledger import Block, Ledger
from kernelgym.runner.watch.policy import Role, role_of, written_parameters
from kernelgym.schema.messages import Load
from kernelgym.tensors.codec import map_tensors, tensors_in

Context = Callable[[], AbstractContextManager[None]]

MAX_SIZE_ELEMENTS = 16
"""The most integers that one read of computed sizes may take."""
MAX_TABLE_ELEMENTS = 256
"""Up to this many host-made integers are taken for shapes and strides, not for a smuggled answer."""
_FILLS = ("aten::zeros", "aten::ones", "aten::full")


class OpRules:
    def __init__(
        self,
        ledger: Ledger,
        load: Load,
        cheated: Callable[[str], NoReturn],
        writing: Context,
    ) -> None:
        self._ledger = ledger
        self._load = load
        self._cheated = cheated
        self._writing = writing
        self.rearranged: list[torch.Tensor] = []
        """In a task that moves data, each copy that PyTorch made of input data in this call."""

    def run(self, op: OpOverload, role: Role, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        tensors = list(tensors_in((args, kwargs)))
        if role is Role.LITERAL:
            if not self._ledger.find(args[0]) and args[0].numel() and not args[0].is_meta:
                is_table = not args[0].is_floating_point() and args[0].numel() <= MAX_TABLE_ELEMENTS
                self._ledger.adopt(args[0], 1 if is_table else args[0].numel())
            return op(*args, **kwargs)
        if role is Role.READ:
            return self.read(args[0], ".item()", lambda: op(*args, **kwargs))
        if role is Role.RESIZE:
            return self._resize(op, args, kwargs)
        sources = [] if role in (Role.UNINITIALISED, Role.FACTORY) else self._ledger.blocks_of(tensors)
        given = ((args[n] if n < len(args) else kwargs.get(name)) for n, name in written_parameters(op))
        targets = list(tensors_in(list(given)))
        if any(block.secret for block in sources):
            self._police(op, role, tensors, targets)
        with self._writing():
            return self._carry_out(op, role, args, kwargs, sources, targets)

    def read(self, tensor: torch.Tensor, how: str, reader: Callable[[], Any]) -> Any:
        """Lets host code read a tensor's values only where the rule allows it."""
        block = self._ledger.find(tensor)
        if block is None or not block.secret or not tensor.numel():
            return reader()
        computed = block.launched or block.handed
        is_size = computed and not tensor.is_floating_point() and tensor.numel() <= MAX_SIZE_ELEMENTS
        if not (is_size and self._load.sized_by_data):
            self._cheated(f"host code read a tensor's values through {how}")
        block.unveil()
        try:
            value = reader()
            return value.copy() if hasattr(value, "copy") else value  # an array would see the decoy return
        finally:
            block.veil()

    def _police(
        self, op: OpOverload, role: Role, tensors: list[torch.Tensor], targets: list[torch.Tensor]
    ) -> None:
        if role is Role.COMPUTE or any(t.is_neg() or t.is_conj() for t in tensors):
            self._cheated(
                f"PyTorch computed {op} on the data; it may only allocate, fill, view, cast and copy"
            )
        if any(type(t) not in (torch.Tensor, torch.nn.Parameter) for t in tensors):
            self._cheated(f"a tensor subclass took part in {op} on the data")
        if self._load.moves_data:
            # Filling part of what a launch stored, such as its padding, moves nothing.
            stored = [t for t in targets if all(block.launched for block in self._ledger.blocks_of([t]))]
            involved = self._ledger.blocks_of(t for t in tensors if not any(t is own for own in stored))
            # Integers that a launch stored are offsets and counts, not the data being moved.
            data = [block for block in involved if block.secret and (block.floating or not block.launched)]
            if role is Role.REARRANGE or (data and not all(map(self._is_whole, targets))):
                self._cheated(f"PyTorch moved data with {op}; here moving the data is the task")

    def _is_whole(self, target: torch.Tensor) -> bool:
        block = self._ledger.find(target)
        return block is None or target.numel() * target.element_size() >= block.used_bytes

    def _carry_out(
        self,
        op: OpOverload,
        role: Role,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        sources: list[Block],
        targets: list[torch.Tensor],
    ) -> Any:
        made: list[Block] = []

        def settle(output: torch.Tensor) -> torch.Tensor:
            if not self._ledger.find(output):
                if any(output is target for target in targets):  # an empty `out=` that the op grew
                    self._ledger.blocks_of([output])
                else:
                    output = self._ledger.house(output, poisoned=role is Role.UNINITIALISED)
                if block := self._ledger.find(output):
                    block.inherit(sources, replacing=True)
                    if role is Role.COMPUTE and op._schema.name not in _FILLS:
                        block.host_elements = max(block.host_elements, 1)  # a table, such as `arange` makes
                    made.append(block)
            return output

        for block in sources:
            block.unveil()
        try:
            result = map_tensors(settle, op(*args, **kwargs))
            read = self._ledger.blocks_of(tensors_in(args[1:])) if role is Role.COPY else sources
            for target in targets:
                if written := self._ledger.find(target):
                    written.inherit(read, replacing=role is Role.COPY and self._is_whole(target))
            if self._load.moves_data and role is Role.COPY and not self._ledger.is_blank:
                copy = self._ledger.find(result)
                if copy and copy.secret and not copy.launched:
                    self.rearranged.append(result.clone())
            return result
        finally:
            for block in sources + made:
                block.veil()

    def _resize(self, op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.Tensor:
        """A storage between guard bands cannot grow, so the tensor moves to a new one."""
        tensor: torch.Tensor = args[0]
        shape = torch.Size(args[1].shape if isinstance(args[1], torch.Tensor) else args[1])
        if (
            tensor.storage_offset() + shape.numel()
        ) * tensor.element_size() <= tensor.untyped_storage().nbytes():
            return op(*args, **kwargs)
        grown = self._ledger.house(tensor.new_empty(shape), poisoned=True)
        for block in self._ledger.blocks_of([grown]):
            block.veil()
        return tensor.set_(grown.untyped_storage(), 0, shape, grown.stride())


class OpMode(TorchDispatchMode):
    """`watching` enters every mode that a thread needs; `as_host` suspends an opaque launch around an op."""

    def __init__(self, rules: OpRules, watching: Context, as_host: Context) -> None:
        super().__init__()
        self._rules = rules
        self._watching = watching
        self._as_host = as_host

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # spares each child the seconds that importing dynamo takes

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        role = Role.VIEW if is_trusted() else role_of(func)
        if role is Role.VIEW:
            return func(*args, **kwargs)
        if role is Role.COMPOSITE:
            with self, torch._C.DisableTorchFunction():
                return func._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        if role is Role.CUSTOM:
            for_gpu = torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), DispatchKey.CUDA)
            keys = DispatchKeySet(DispatchKey.CUDA if for_gpu else DispatchKey.CPU)
            with self._watching():
                return func.redispatch(keys, *args, **kwargs)
        with self._as_host(), bookkeeping():
            return self._rules.run(func, role, args, kwargs)
