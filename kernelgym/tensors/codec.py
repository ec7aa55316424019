"""Packs nests of tensors into JSON and raw bytes, keeping strides, offsets and aliasing.

`unpack` takes hostile input: it checks every view against its storage and raises only WireError.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch

from kernelgym.schema.messages import Packed
from kernelgym.wire import WireError

MAX_DIMS = 16
MAX_DEPTH = 8
MAX_STORAGES = 1024

_CONSTANT_TYPES = (torch.dtype, torch.layout, torch.memory_format)
_CONSTANTS = {str(value): value for value in vars(torch).values() if isinstance(value, _CONSTANT_TYPES)}
_TENSOR_DTYPES = {
    f"torch.{name}": getattr(torch, name)
    for name in (
        *("bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"),
        *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
        *("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"),
    )
}


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


def flatten(result: Any) -> list[Any]:
    """An op's outputs as one list."""
    if isinstance(result, list | tuple):
        return [leaf for item in result for leaf in flatten(item)]
    return [result]


def map_tensors(change: Callable[[torch.Tensor], Any], value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, dict):
        return {key: map_tensors(change, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [map_tensors(change, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def storage_bytes(storage: torch.UntypedStorage) -> torch.Tensor:
    """A flat uint8 view of a whole storage."""
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def view_like(tensor: torch.Tensor, storage: torch.UntypedStorage) -> torch.Tensor:
    """A tensor laid out in `storage` as `tensor` is in its own."""
    blank = torch.empty(0, dtype=tensor.dtype, device=storage.device)
    return blank.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def can_pack(dtype: torch.dtype) -> bool:
    return str(dtype) in _TENSOR_DTYPES


def pack(value: Any) -> tuple[Packed, bytearray]:
    packed, storages = pack_layout(value)
    payload = bytearray()
    for storage in storages:
        payload += storage_bytes(storage).cpu().numpy().data
    return packed, payload


def pack_layout(value: Any) -> tuple[Packed, list[torch.UntypedStorage]]:
    numbers: dict[torch.UntypedStorage, int] = {}

    def encode(item: Any) -> Any:
        if isinstance(item, torch.Tensor):
            number = numbers.setdefault(item.untyped_storage(), len(numbers))
            return {"tensor": [number, str(item.dtype), item.shape, item.stride(), item.storage_offset()]}
        if isinstance(item, _CONSTANT_TYPES):
            return {"torch": str(item)}
        if isinstance(item, dict):
            return {"dict": {key: encode(entry) for key, entry in item.items()}}
        if isinstance(item, list | tuple):
            return [encode(entry) for entry in item]
        return item

    encoded = encode(value)
    return Packed(value=encoded, storage_bytes=tuple(storage.nbytes() for storage in numbers)), list(numbers)


def unpack(packed: Packed, payload: bytearray, device: torch.device | str = "cpu") -> Any:
    sizes = packed.storage_bytes
    if len(sizes) > MAX_STORAGES or min(sizes, default=0) < 0 or sum(sizes) != len(payload):
        raise WireError("the storages do not add up to the payload")
    whole = (
        torch.frombuffer(payload, dtype=torch.uint8)
        if payload
        else torch.empty(0, dtype=torch.uint8, device="cpu")
    )
    parts = whole.split(list(sizes)) if sizes else ()
    return _decode(packed.value, [part.to(device, copy=True).untyped_storage() for part in parts], MAX_DEPTH)


def unpack_blank(packed: Packed) -> Any:
    """On storages that are never written, which cost no memory until they are."""
    return _decode(packed.value, [torch.UntypedStorage(size) for size in packed.storage_bytes], MAX_DEPTH)


def _decode(item: Any, storages: list[torch.UntypedStorage], depth: int) -> Any:
    if depth < 0:
        raise WireError("a value is nested too deeply")
    match item:
        case None | bool() | int() | float() | str():
            return item
        case list() | tuple():
            return [_decode(entry, storages, depth - 1) for entry in item]
        case {"dict": dict(entries)}:
            return {key: _decode(entry, storages, depth - 1) for key, entry in entries.items()}
        case {"torch": str(name)} if name in _CONSTANTS:
            return _CONSTANTS[name]
        case {"tensor": [int(number), str(dtype), [*shape], [*stride], int(offset)]} if (
            0 <= number < len(storages) and dtype in _TENSOR_DTYPES
        ):
            return _view(storages[number], _TENSOR_DTYPES[dtype], shape, stride, offset)
    raise WireError("a value is malformed")


def _view(
    storage: torch.UntypedStorage, dtype: torch.dtype, shape: list[Any], stride: list[Any], offset: int
) -> torch.Tensor:
    numbers = [*shape, *stride, offset]
    if len(shape) != len(stride) or len(shape) > MAX_DIMS:
        raise WireError("a tensor's rank is malformed")
    if (
        not all(type(n) is int and 0 <= n < 1 << 40 for n in numbers)
        or math.prod(filter(None, shape)) >= 1 << 40
    ):
        raise WireError("a tensor's layout is malformed")
    last = offset + sum((size - 1) * step for size, step in zip(shape, stride, strict=True))
    if all(shape) and (last + 1) * dtype.itemsize > storage.nbytes():
        raise WireError("a tensor reaches beyond its storage")
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage, offset, shape, stride)
