"""Which of PyTorch's ops may touch data that derives from the inputs."""

import functools
from enum import Enum, auto

import torch
from torch._ops import OpOverload


class Role(Enum):
    COMPOSITE = auto()
    """Made of other ops, which are judged instead. Seen whole only in inference mode."""
    CUSTOM = auto()
    """Registered by the candidate."""
    VIEW = auto()
    LITERAL = auto()
    """Brings in data that host code made."""
    RESIZE = auto()
    UNINITIALISED = auto()
    FACTORY = auto()
    """Reads only the metadata of its tensor arguments."""
    COPY = auto()
    REARRANGE = auto()
    """A copy that reorders; allowed unless moving data is the task."""
    READ = auto()
    COMPUTE = auto()


_NAMES = {
    Role.VIEW: "_unsafe_view record_stream is_pinned is_same_size is_set_to",
    Role.LITERAL: "lift_fresh",
    Role.RESIZE: "resize_ resize_as_",
    Role.UNINITIALISED: "empty empty_like empty_strided empty_permuted new_empty new_empty_strided",
    Role.FACTORY: "zeros_like ones_like full_like new_zeros new_ones new_full rand_like randn_like",
    Role.COPY: "clone _to_copy copy_ fill_ zero_ _pin_memory",
    Role.REARRANGE: "cat stack repeat constant_pad_nd flip roll",
    Role.READ: "_local_scalar_dense",
    # Views by their schemas, but the next copy would do their arithmetic.
    Role.COMPUTE: "_neg_view _conj",
}
_ROLES = {f"aten::{name}": role for role, names in _NAMES.items() for name in names.split()}
_BUILT_IN = frozenset(name.partition("::")[0] for name in torch._C._dispatch_get_all_op_names())


@functools.cache
def role_of(op: OpOverload) -> Role:
    if op.namespace not in _BUILT_IN:
        return Role.CUSTOM
    if op._schema.name in _ROLES:
        return _ROLES[op._schema.name]
    if torch._C._dispatch_has_kernel(op.name()) and torch._C._dispatch_has_kernel_for_dispatch_key(
        op.name(), "CompositeImplicitAutograd"
    ):
        return Role.COMPOSITE
    return Role.VIEW if op.is_view or torch.Tag.inplace_view in op.tags else Role.COMPUTE


@functools.cache
def written_parameters(op: OpOverload) -> tuple[tuple[int, str], ...]:
    """The position and name of each parameter that the op writes to."""
    parameters = enumerate(op._schema.arguments)
    return tuple((n, p.name) for n, p in parameters if p.alias_info and p.alias_info.is_write)
