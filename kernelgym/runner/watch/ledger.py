"""Every storage that a candidate can reach: its true bytes, its guard bands and where its data came from."""

import itertools
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch

from kernelgym.runner.watch.bytes import equal, is_all
from kernelgym.tensors.codec import storage_bytes, view_like

GUARD_BYTES = 4096
POISON = 0xFF
"""NaN in every floating type, -1 in the signed integers, and not a valid bool."""
UNSEEN_WRITE = 1 << 62

# Repeated, each of these is a modest finite number in every floating type, so a cheat runs on to its end.
_FLOAT_DECOYS = itertools.cycle((0xBD, 0x3D, 0xBE, 0x3E, 0xBF, 0x3F, 0xC1, 0x41))


@dataclass(eq=False)
class Block:
    storage: "weakref.ref[torch.UntypedStorage]"
    floating: bool
    used_bytes: int
    """Of the tensor that it was made for; a write to fewer is a partial one."""
    housing: torch.Tensor | None = None
    """The storage's bytes with a guard band on each side."""
    secret: bool = False
    """Derived from the inputs, so veiled from host code."""
    launched: bool = False
    """Holds data that a launch stored."""
    handed: bool = False
    """A launch was given it, and may have stored the very bytes that it held."""
    is_input: bool = False
    host_elements: int = 0
    """Size of the largest piece of host-made data that fed it; UNSEEN_WRITE after a write that we missed."""
    returned: bool = False
    is_blank: bool = False
    truth: torch.Tensor | None = None
    """A copy of its bytes as last seen."""
    decoy: int | None = None
    """The byte that it is filled with while veiled."""

    def __post_init__(self) -> None:
        # Cut once: these are looked at several times in every call.
        self._housed: torch.Tensor | None = None
        self._guards: dict[str, torch.Tensor] = {}
        if self.housing is not None:
            inner = len(self.housing) - 2 * GUARD_BYTES
            before, self._housed, after = self.housing.split([GUARD_BYTES, inner, GUARD_BYTES])
            self._guards = {"past the end": after, "before the start": before}

    def contents(self) -> torch.Tensor:
        if self._housed is not None:
            return self._housed
        storage = self.storage()
        return torch.empty(0, dtype=torch.uint8) if storage is None else storage_bytes(storage)

    def veil(self) -> None:
        if self.is_blank:
            return
        contents = self.contents()
        self.truth = contents.clone()
        if self.secret:
            self.decoy = next(_FLOAT_DECOYS) if self.floating else 0
            contents.fill_(self.decoy)

    def unveil(self) -> None:
        contents = self.contents()
        if self.truth is not None and contents.numel() and not self.is_blank:
            if self.decoy is not None and contents.shape == self.truth.shape and is_all(contents, self.decoy):
                contents.copy_(self.truth)
            elif self.decoy is not None or self.changed():
                self.host_elements = UNSEEN_WRITE if self.secret or self.floating else contents.numel()
                self.truth = contents.clone()
        self.decoy = None

    def changed(self) -> bool:
        """Whether it was written since it was unveiled."""
        return self.truth is None or not equal(self.contents(), self.truth)

    def breached_side(self) -> str | None:
        return next((side for side, band in self._guards.items() if not is_all(band, POISON)), None)

    def inherit(self, sources: Iterable["Block"], replacing: bool) -> None:
        blocks = [*sources] if replacing else [self, *sources]
        self.secret = any(block.secret for block in blocks)
        self.launched = any(block.launched for block in blocks)
        self.handed = any(block.handed for block in blocks)
        self.host_elements = max((block.host_elements for block in blocks), default=0)


class Ledger:
    """Holds storages weakly, so memory is freed when the candidate lets go of it. Empty ones are not kept."""

    def __init__(self) -> None:
        self._blocks: weakref.WeakKeyDictionary[torch.UntypedStorage, Block] = weakref.WeakKeyDictionary()
        self.is_blank = False

    def go_blank(self) -> None:
        """For a rehearsal: from now on provenance is followed, but no byte is copied or compared."""
        self.is_blank = True
        for block in self._blocks.values():
            block.is_blank = True

    def all(self) -> dict[torch.UntypedStorage, Block]:
        return dict(self._blocks)

    def find(self, tensor: torch.Tensor) -> Block | None:
        return self._blocks.get(tensor.untyped_storage()) if _has_memory(tensor) else None

    def blocks_of(self, tensors: Iterable[torch.Tensor]) -> list[Block]:
        """Their blocks, each once. A storage that the watch never saw being made is noted as such."""
        blocks = (self.find(t) or self.adopt(t, UNSEEN_WRITE) for t in tensors if _has_memory(t))
        return list(dict.fromkeys(blocks))

    def adopt(self, tensor: torch.Tensor, host_elements: int) -> Block:
        """Tracks a storage where it lies, without guard bands."""
        block = self._enter(tensor, None)
        block.host_elements = host_elements
        block.veil()
        return block

    def house(self, tensor: torch.Tensor, poisoned: bool = False) -> torch.Tensor:
        """The same tensor in a new storage between guard bands, its block not yet veiled."""
        if not _has_memory(tensor):
            return tensor
        if self.is_blank:
            self._enter(tensor, None)
            return tensor
        size = tensor.untyped_storage().nbytes()
        place: dict[str, Any] = {"device": tensor.device, "pin_memory": tensor.is_cpu and tensor.is_pinned()}
        housing = torch.full((size + 2 * GUARD_BYTES,), POISON, dtype=torch.uint8, **place)
        # A slice of a storage is a storage, so the candidate sees the offset and size that it expects.
        housed = view_like(tensor, housing.untyped_storage()[GUARD_BYTES : GUARD_BYTES + size])
        block = self._enter(housed, housing)
        if not poisoned:
            block.contents().copy_(storage_bytes(tensor.untyped_storage()))
        return housed

    def _enter(self, tensor: torch.Tensor, housing: torch.Tensor | None) -> Block:
        storage = tensor.untyped_storage()
        used = tensor.numel() * tensor.element_size()
        block = self._blocks[storage] = Block(weakref.ref(storage), tensor.is_floating_point(), used, housing)
        block.is_blank = self.is_blank
        return block


def _has_memory(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_meta and tensor.untyped_storage().nbytes() > 0
