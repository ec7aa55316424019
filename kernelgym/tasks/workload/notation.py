"""Reads a call as operator traces print it, `((T([8, 3], f16), -1), {})`. Nothing is evaluated."""

import ast
import math
from typing import Any

import torch

_DTYPES = {
    **{"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64},
    **{"i8": torch.int8, "i16": torch.int16, "i32": torch.int32, "i64": torch.int64},
    **{"c32": torch.complex32, "c64": torch.complex64, "c128": torch.complex128},
    **{"u8": torch.uint8, "b8": torch.bool},
}
_NAMES = {**_DTYPES, "inf": math.inf, "nan": math.nan, "math.inf": math.inf, "math.nan": math.nan}
_CONSTANTS = torch.dtype | torch.layout | torch.memory_format | float


class NotACall(Exception):
    """Carries the reason, in words that many lines share."""


def parse_call(text: str) -> tuple[list[Any], dict[str, Any]]:
    """Tensors come back on the meta device."""
    try:
        value = _value(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError, TypeError, RuntimeError, MemoryError):
        raise NotACall("malformed arguments") from None
    match value:
        case [list(args), dict(kwargs)]:
            return args, kwargs
    raise NotACall("malformed arguments")


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.List(items) | ast.Tuple(items):
            return [_value(item) for item in items]
        case ast.Dict(keys, values):
            return {_value(key): _value(value) for key, value in zip(keys, values, strict=True)}
        case ast.UnaryOp(ast.USub(), operand):
            return -_value(operand)
        case ast.Attribute(ast.Name("torch"), name) if isinstance(vars(torch).get(name), _CONSTANTS):
            return vars(torch)[name]
        case ast.Name() | ast.Attribute() if ast.unparse(node) in _NAMES:
            return _NAMES[ast.unparse(node)]
        case ast.Call(ast.Name("T"), args, keywords):
            return _tensor(*map(_value, args), **{str(k.arg): _value(k.value) for k in keywords})
        case ast.Call(ast.Name("ST")):
            raise NotACall("a sparse tensor")
        case ast.Call(function) if ast.unparse(function) in ("device", "torch.device"):
            return torch.device("meta")
        case ast.Call(function, [sizes]) if ast.unparse(function) == "torch.Size":
            return _value(sizes)
    raise NotACall("an expression that is not a constant or a tensor")


def _tensor(size: list[int], dtype: torch.dtype, stride: Any = None, device: Any = None) -> torch.Tensor:
    if stride is None:
        return torch.empty(size, dtype=dtype, device="meta")
    return torch.empty_strided(size, stride, dtype=dtype, device="meta")
