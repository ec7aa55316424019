"""Inputs for timed calls: every call gets different values, at the cost of a view.

Drawing fresh inputs takes longer than most kernels, and a runner that held them before the clock started
could compute early. So each tensor is a window on a longer one, and where the windows lie is told only once
the clock runs. The windows walk through more memory than the cache holds, which keeps it cold.
"""

import hashlib
import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from kernelgym.schema.task import Case, Input, Task, TensorSpec, specs_of
from kernelgym.tensors.codec import map_tensors, tensors_in
from kernelgym.tensors.draw import draw_inputs, layout_of
from kernelgym.tensors.precision import ieee_float32
from kernelgym.tensors.probes import to_bytes

Call = tuple[list[Any], dict[str, Any]]

_ALIGNMENT_BYTES = 256
"""Of a fresh allocation on a GPU; libraries and compilers pick other kernels for less."""
_MIN_PLACES = 4096
_MAX_SETS = 16


@dataclass(frozen=True)
class _Window:
    """A tensor whose elements are drawn independently, so that it is as valid at any offset."""

    values: torch.Tensor
    like: torch.Tensor
    places: int

    def walk(self, chance: random.Random) -> Callable[[int], torch.Tensor]:
        """Steps clear of the previous window, and meets no place twice until it has met them all."""
        unit = _ALIGNMENT_BYTES // self.like.element_size()
        start = chance.randrange(self.places)
        step = self.like.untyped_storage().nbytes() // _ALIGNMENT_BYTES + chance.randrange(1, 64)
        while math.gcd(step, self.places) != 1:
            step += 1
        cut, places = self.values.as_strided, self.places
        shape, stride, offset = self.like.shape, self.like.stride(), self.like.storage_offset()
        return lambda call: cut(shape, stride, offset + (start + call * step) % places * unit)


class InputPool:
    """The same arguments on the same kind of device give the same pool."""

    def __init__(
        self, task: Task, case: Case, dtype: str, seed: int, rotation_bytes: int, device: str
    ) -> None:
        specs = tensor_specs(task, case)
        likes = [layout_of(spec, dtype) for spec in specs]
        sizes = [like.untyped_storage().nbytes() for like in likes]
        sliding = sliding_tensors(task, case)
        chance = random.Random(seed)

        def draw(replaced: dict[int, TensorSpec]) -> Call:
            changed = _replace(task, case, replaced)
            with ieee_float32():  # derived values must not depend on what this process has allowed
                return draw_inputs(task, changed, dtype, chance.getrandbits(63), device)

        places, lengthened = {}, {}
        for n in sliding:
            room = max(rotation_bytes * sizes[n] // sum(sizes), 2 * min(sizes[n], rotation_bytes))
            places[n] = max(room // _ALIGNMENT_BYTES, _MIN_PLACES)
            length = (sizes[n] + places[n] * _ALIGNMENT_BYTES) // likes[n].element_size()
            lengthened[n] = _flat(specs[n], length)
        self._template = draw(lengthened)
        drawn = list(tensors_in(self._template))
        self._windows = {n: _Window(drawn[n], likes[n], places[n]) for n in sliding}
        # Sorted, distinct and derived tensors are valid only as drawn, so calls take turns among whole sets.
        sets = 1 if len(sliding) == len(specs) else min(rotation_bytes // sum(sizes) + 2, _MAX_SETS)
        emptied = {n: _flat(specs[n], 0) for n in sliding}
        self._sets = [drawn] + [list(tensors_in(draw(emptied))) for _ in range(sets - 1)]
        storages = [tensor.untyped_storage() for tensors in self._sets for tensor in tensors]
        self._addresses = [range(s.data_ptr(), s.data_ptr() + s.nbytes()) for s in storages]
        self.largest_input = max(like.numel() for like in likes)

    def holds(self, tensor: torch.Tensor) -> bool:
        return any(tensor.data_ptr() in addresses for addresses in self._addresses)

    def fingerprint(self) -> str:
        tails = (window.values[-_ALIGNMENT_BYTES:] for window in self._windows.values())
        return hashlib.sha256(to_bytes(tails)).hexdigest()

    def series(self, seed: int, copied: Sequence[int] = ()) -> Callable[[int], list[torch.Tensor]]:
        """Gives the tensors of any call by its number. Those in `copied` are the call's own, to change."""
        chance = random.Random(seed)
        turn = chance.randrange(len(self._sets))

        def in_turn(n: int) -> Callable[[int], torch.Tensor]:
            return lambda call: self._sets[(turn + call) % len(self._sets)][n]

        sources = [
            self._windows[n].walk(chance) if n in self._windows else in_turn(n)
            for n in range(len(self._sets[0]))
        ]
        for n in copied:
            sources[n] = _copying(sources[n])
        return lambda call: [source(call) for source in sources]

    def arguments(self, tensors: Sequence[torch.Tensor]) -> Call:
        rest = iter(tensors)
        args, kwargs = self._template

        def fill(value: Any) -> Any:
            if isinstance(value, torch.Tensor):
                return next(rest)
            return map_tensors(lambda _: next(rest), value) if isinstance(value, list) else value

        return [fill(value) for value in args], {name: fill(value) for name, value in kwargs.items()}


def tensor_specs(task: Task, case: Case) -> list[TensorSpec]:
    """In the order that `tensors_in` gives the drawn tensors."""
    return [spec for _, spec in _named_specs(task, case)]


def sliding_tensors(task: Task, case: Case) -> list[int]:
    """The tensors that can differ in every call."""
    tied = set(_inputs_named_in(list(case.args.values())))
    return [
        n
        for n, (name, spec) in enumerate(_named_specs(task, case))
        if all(spec.shape)
        and name not in tied
        and not (spec.derived or spec.values.draw == "distinct" or spec.values.ascending)
    ]


def _named_specs(task: Task, case: Case) -> Iterator[tuple[str, TensorSpec]]:
    for parameter in task.parameters:
        for spec in specs_of(case.args.get(parameter.name)):
            yield parameter.name, spec


def _inputs_named_in(value: Any) -> Iterator[str]:
    if isinstance(value, Input):
        yield value.input
    elif isinstance(value, TensorSpec) and value.derived:
        yield from _inputs_named_in(list(value.derived.args.values()))
    elif isinstance(value, list):
        for item in value:
            yield from _inputs_named_in(item)


def _flat(spec: TensorSpec, length: int) -> TensorSpec:
    return spec.model_copy(update={"shape": (length,), "stride": None, "offset": 0})


def _replace(task: Task, case: Case, specs: dict[int, TensorSpec]) -> Case:
    rest = iter([specs.get(n, spec) for n, spec in enumerate(tensor_specs(task, case))])

    def swap(value: Any) -> Any:
        if isinstance(value, list):
            return [swap(item) for item in value]
        return next(rest) if isinstance(value, TensorSpec) else value

    names = [parameter.name for parameter in task.parameters if parameter.name in case.args]
    return case.model_copy(update={"args": {name: swap(case.args[name]) for name in names}})


def _copying(source: Callable[[int], torch.Tensor]) -> Callable[[int], torch.Tensor]:
    def copy(call: int) -> torch.Tensor:
        tensor = source(call)
        return tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(tensor)

    return copy
