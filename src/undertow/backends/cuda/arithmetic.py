"""The C for each elementwise primitive: one row of `_CODE`. A primitive with no row runs on the host.

In a row, `x`, `y` and `z` are the operands, `T` is the type of the last one, and `U` is an unsigned type at least as
wide as that and as `int`, in which overflow is defined.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

import numpy as np

from undertow.compiler.complexes import as_complex, as_reals
from undertow.dtypes import is_bfloat16
from undertow.ir import DType, Kind, Node, Primitive
from undertow.primitives.elementwise import convert

HALF, SINGLE, DOUBLE = map(np.dtype, "efd")

_SAME_NAME = "exp exp2 expm1 log log2 log10 log1p sqrt cbrt sin cos tan sinh cosh tanh fabs erf erfc erfcx"
_WIDTH = "8 * sizeof(T)"

# By the primitive's name, then by NumPy's letters for the kinds of the operands' dtype.
_CODE: dict[str, dict[str, str]] = {
    **{name: {"biufV": "x"} for name in ("identity", "stop_gradient")},
    **{name: {"biuf": "x"} for name in ("positive", "conjugate", "real")},
    "imag": {"biuf": "0"},
    "where": {"biuf": "x ? y : z"},
    "add": {"f": "x + y", "iu": "(U)x + (U)y", "b": "x | y"},
    "subtract": {"f": "x - y", "iu": "(U)x - (U)y"},
    "multiply": {"f": "x * y", "iu": "(U)x * (U)y", "b": "x & y"},
    "scale": {"f": "x == 0 || y == 0 ? (T)0 : x * y"},
    "fade": {"f": "x == 0 || (y == 0 && (x != x || x - x == 0)) ? (T)0 : x * y"},
    "divide": {"f": "x / y"},
    "floor_divide": {"f": "float_quotient(x, y)", "i": "signed_quotient(x, y)", "u": "y ? x / y : 0"},
    "remainder": {"f": "float_remainder(x, y)", "i": "signed_remainder(x, y)", "u": "y ? x % y : 0"},
    "negative": {"f": "-x", "iu": "0 - (U)x"},
    "reciprocal": {"f": "1 / x"},
    "square": {"f": "x * x", "iu": "(U)x * (U)x"},
    "absolute": {"f": "fabs(x)", "i": "x < 0 ? 0 - (U)x : (U)x", "bu": "x"},
    "sign": {"if": "x > 0 ? (T)1 : x < 0 ? (T)-1 : x == 0 ? (T)0 : x", "u": "x != 0"},
    "maximum": {"biuf": "x > y || x != x ? x : y"},
    "minimum": {"biuf": "x < y || x != x ? x : y"},
    "fmax": {"biuf": "x > y || y != y ? x : y"},
    "fmin": {"biuf": "x < y || y != y ? x : y"},
    **{name: {"f": f"{name}(x)", "biu": "x"} for name in ("floor", "ceil", "trunc", "rint")},
    **{name: {"f": f"{name}(x)"} for name in _SAME_NAME.split()},
    **{f"arc{name}": {"f": f"a{name}(x)"} for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: {"f": f"{name}(x, y)"} for name in ("hypot", "fmod", "copysign")},
    "arctan2": {"f": "atan2(x, y)"},
    "power": {"f": "pow(x, y)"},
    "logaddexp": {"f": "log_add_exp(x, y)"},
    "ndtr": {"f": "normcdf(x)"},
    "log_ndtr": {"f": "log_normcdf(x)"},
    "gammaln": {"f": "x - x == 0 ? lgamma(x) : x"},
    "psi": {"f": "(T)digamma(x)"},
    "equal": {"biuf": "x == y"},
    "not_equal": {"biuf": "x != y"},
    "less": {"biuf": "x < y"},
    "less_equal": {"biuf": "x <= y"},
    "greater": {"biuf": "x > y"},
    "greater_equal": {"biuf": "x >= y"},
    "isnan": {"biuf": "x != x"},
    "isinf": {"f": "x == x && x - x != 0", "biu": "false"},
    "isfinite": {"f": "x - x == 0", "biu": "true"},
    "signbit": {"f": "bits<typename Word<sizeof(T)>::type>(x) >> (8 * sizeof(T) - 1)"},
    "logical_and": {"biuf": "x != 0 && y != 0"},
    "logical_or": {"biuf": "x != 0 || y != 0"},
    "logical_xor": {"biuf": "(x != 0) != (y != 0)"},
    "logical_not": {"biuf": "x == 0"},
    "invert": {"iu": "~x", "b": "!x"},
    # C leaves a count that is negative or too large undefined. NumPy shifts everything out.
    "left_shift": {"iu": f"(u64)y < {_WIDTH} ? (U)x << y : 0"},
    "right_shift": {"i": f"x >> ((u64)y < {_WIDTH} ? y : {_WIDTH} - 1)", "u": f"y < {_WIDTH} ? x >> y : 0"},
    "bitwise_and": {"biu": "x & y"},
    "bitwise_or": {"biu": "x | y"},
    "bitwise_xor": {"biu": "x ^ y"},
}


def memory_type(dtype: DType) -> str:
    if is_bfloat16(dtype):
        return "bf16"
    return {"?": "bool", "f": "float", "d": "double"}.get(dtype.char) or f"{dtype.kind}{8 * dtype.itemsize}"


def register_type(dtype: DType) -> str:
    return memory_type(SINGLE if dtype == HALF else dtype)


def literal(number: np.generic) -> str:
    kind = register_type(number.dtype)
    if is_bfloat16(number.dtype):
        return f"({kind}){number.view(np.uint16):#x}"
    if number.dtype.kind != "f":
        return f"({kind}){int(number.item()) % (1 << 64)}ull"
    if np.isfinite(number):
        return f"({kind}){number.item()!r}"
    return f"({kind})bits<double>({np.float64(number.item()).view(np.uint64):#x}ull)"


def converted(x: str, old: DType, new: DType) -> str:
    if old == new:
        return x
    if is_bfloat16(old):
        return converted(f"from_bfloat({x})", SINGLE, new)
    if is_bfloat16(new):
        return f"to_bfloat({converted(x, old, SINGLE)})"
    if new == HALF:
        return f"unpacked(packed(({'float' if old == SINGLE else 'double'}){x}))"
    # Out of range the result is arbitrary, as NumPy's is. A negative number wraps around, as it does on the host.
    if old.kind == "f" and new == np.uint64:
        return f"to_unsigned({x})"
    through = "(i64)" if old.kind == "f" and new.kind in "iu" else ""
    return f"({register_type(new)}){through}{x}"


def _code_for(primitive: Primitive, dtype: DType) -> str | None:
    return next((code for kinds, code in _CODE.get(primitive.name, {}).items() if dtype.kind in kinds), None)


def computed(primitive: Primitive, operands: Sequence[str], dtype: DType, result: DType) -> str:
    """An elementwise primitive on variables, the last of which has `dtype`."""
    if primitive is convert:
        return converted(operands[0], dtype, result)
    code = _code_for(primitive, dtype)
    assert code is not None
    names = {**dict(zip("xyz", operands)), "T": register_type(dtype), "U": "u64" if dtype.itemsize == 8 else "u32"}
    code = re.sub(r"\b[xyzTU]\b", lambda match: names[match[0]], code)
    return converted(f"({code})", SINGLE, HALF) if result == HALF else f"({register_type(result)})({code})"


def _is_supported(dtype: DType) -> bool:
    return dtype.kind in "biu" or dtype.char in "efd" or is_bfloat16(dtype)


def _has_kernel(node: Node) -> bool:
    primitive, dtypes = node.primitive, [x.dtype for x in node.operands]
    if primitive in (as_reals, as_complex):
        return True
    if primitive.kind is Kind.LIBRARY or len(node.results) != 1:
        return False
    if not all(map(_is_supported, [*dtypes, node.result.dtype])):
        return False
    # Lowering makes no loops over nothing, so it leaves the sum of an empty array to the host.
    if any(0 in x.shape for x in node.operands) and 0 not in node.result.shape:
        return primitive.kind is Kind.JOIN
    if primitive.kind is not Kind.ELEMENTWISE or primitive is convert:
        return True
    # NumPy compares int64 with uint64 as they are.
    return len(set(dtypes[-2:])) == 1 and _code_for(primitive, dtypes[-1]) is not None


def obstacle(node: Node, interpreted: Collection[str] = ()) -> str | None:
    """Why a node has to run on the host, or None if it need not."""
    name, kind = node.primitive.name, node.primitive.kind
    if name in interpreted and kind is not Kind.SOURCE:
        return f"{name} is named in UNDERTOW_INTERPRET"
    if _has_kernel(node):
        return None
    is_empty = any(0 in x.shape for x in node.operands)
    what = "an empty array" if is_empty else (node.operands or node.results)[-1].dtype
    return f"{name} has no GPU kernel" + ("" if kind is Kind.LIBRARY else f" for {what}")
