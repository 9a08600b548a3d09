"""The entry: a call in which the function or an argument is of `scipy.sparse`. With no `Array`, it runs as it is."""

from __future__ import annotations

import operator
from types import FunctionType
from typing import Any, NoReturn

import numpy as np
import scipy.sparse
from scipy.sparse import issparse

from undertow.arrays import shadows
from undertow.arrays.array import Array, as_array, cell, in_order, unboxed
from undertow.frontend import contents, effects, items, reach
from undertow.frontend.classes import package_of
from undertow.frontend.effects import Arguments, Keywords
from undertow.frontend.kinds import SCALARS
from undertow.frontend.operands import exposed, holds_objects
from undertow.frontend.sparse import matrices, operations, shortcuts
from undertow.frontend.sparse.entries import Entries
from undertow.frontend.sparse.matrices import NESTED, Contents
from undertow.frontend.twins import twin
from undertow.recording import loans, refusals
from undertow.recording.buffers import WRITING
from undertow.runtime import orders

_ARITHMETIC = ("add", "sub", "mul", "truediv", "matmul", "pow")
_IN_PLACE = {f"i{name}": name for name in _ARITHMETIC}
_REFLECTED = {f"r{name}": name for name in _ARITHMETIC}
# To a ufunc a sparse matrix is one object, whose operator or method it calls.
_UFUNCS = {"subtract": "sub", "multiply": "mul", "divide": "truediv", "negative": "neg", "absolute": "abs"}
_UFUNCS |= {"power": "pow"}
_PROPERTIES = frozenset({"T", "mT", "H", "A", "real", "imag"})
_ARRAYS = frozenset({"data", "row", "col", *matrices.STRUCTURE})
_KNOWN_AT_ONCE = frozenset({"shape", "ndim", "dtype", "format"})


def call(function: Any, arguments: Arguments, keywords: Keywords) -> Any:
    if function is getattr:
        return _attribute(*arguments)
    if function is setattr:
        return _set_attribute(*arguments)
    name = "construct" if isinstance(function, type) else function.__name__.strip("_")
    if name == "iter":
        return _rows(function, *arguments)
    if not keywords and (result := shortcuts.taken(name, arguments)) is not NotImplemented:
        return result
    if function is np.dot and all(map(issparse, arguments)):  # it multiplies them as objects
        name = "mul"
    elif effects.is_known(function):
        if type(function) is not np.ufunc:
            return _by_numpy(function, arguments, keywords)
        name = _UFUNCS.get(name, name)
    return _apply(name, function, arguments, keywords)


def _by_numpy(function: Any, arguments: Arguments, keywords: Keywords) -> Any:
    """NumPy's Python calls the matrix's own methods. Its compiled code takes the matrix for any other object."""
    implementation = getattr(function, "_implementation", function)
    is_followed = any(map(_is_followed, contents.leaves((arguments, keywords))))
    if type(implementation) is FunctionType and is_followed:
        return twin(implementation)(*arguments, **keywords)
    effects.recall(function, arguments, keywords)
    return function(*arguments, **keywords)


def _is_followed(leaf: Any) -> bool:
    return matrices.is_followed(leaf) if issparse(leaf) else isinstance(contents.bare(leaf), Array)


def _exposed(leaf: Any) -> Any:
    if holds_objects(leaf):  # as blocks may be given
        return contents.mapped(_exposed, leaf.tolist())
    return leaf if issparse(leaf) or isinstance(leaf, np.ndarray) else exposed(leaf)


class Call:
    """The arguments of one call, as SciPy is to get them and as a rule is."""

    def __init__(self, arguments: Arguments, keywords: Keywords) -> None:
        self._matrices: dict[int, tuple[Any, Contents]] = {}
        # By the id of what SciPy gets for a dense argument, that and the argument.
        self._arrays: dict[int, tuple[np.ndarray, Any]] = {}
        self.plain = contents.mapped(self._plain, (arguments, keywords))
        self.given = contents.mapped(self._given, (arguments, keywords))

    def _contents(self, matrix: Any) -> Contents:
        if id(matrix) not in self._matrices:
            matrices.recall(matrix)
            self._matrices[id(matrix)] = matrix, matrices.contents_of(matrix)
            self._matrices[id(matrix)][1].prepare()
        return self._matrices[id(matrix)][1]

    def _plain(self, leaf: Any) -> Any:
        if issparse(leaf):
            return self._contents(leaf).plain
        values = matrices.numbers(leaf)
        if isinstance(values, np.ndarray):
            self._arrays[id(values)] = values, leaf
        return values

    def _given(self, leaf: Any) -> Any:
        if issparse(leaf):
            return self._contents(leaf)
        leaf = contents.bare(leaf)
        return contents.plain(leaf) if isinstance(leaf, Array) and leaf.dtype.kind not in "fc" else leaf

    def run(self, function: Any) -> Any:
        try:
            return function(*self.plain[0], **self.plain[1])
        except BaseException:
            self.finish()
            raise

    def finish(self, changed: Any = None) -> None:
        for matrix, held in self._matrices.values():
            matrices.update(matrix, held, held is changed)

    def detach(self, changed: Contents) -> None:
        """`A[:, :] = B` gives a LIL matrix the very lists of `B`, whose entries would not follow later stores."""
        others = (held for _, held in self._matrices.values() if held is not changed and held.shell.format == "lil")
        if any(matrices.share_values(changed.shell, held.shell) for held in others):
            changed.shell = changed.shell.copy()

    def original(self, plain: Any) -> Any:
        """The program's own matrix, if SciPy has returned one of its arguments."""
        return next((matrix for matrix, held in self._matrices.values() if held.shell is plain), None)

    def _shared(self, data: np.ndarray) -> Any:
        """The `Array` that stands for the `data` of a result, if SciPy has made that a view of an argument."""
        candidates = [(contents.bare(array), memory) for memory, array in self._arrays.values()]
        for matrix, held in self._matrices.values():
            if matrix.format not in NESTED and np.may_share_memory(held.shell.data, data):
                matrices.expose(matrix)
                candidates.append((held.data, held.shell.data))
        views = (matrices.view_in(array, memory, data) for array, memory in candidates if isinstance(array, Array))
        return next((view for view in views if view is not None), None)

    def sparse_result(self, plain: Any, found: Any) -> Any:
        """What the program gets, where SciPy has given `plain` and the rule has `found`."""
        held, matrix = Contents(plain, fitted(found, plain)), matrices.blank(plain)
        for _, other in self._matrices.values() if plain.format in NESTED else ():
            if matrices.share_values(plain, other.shell):  # as `lil_array(A)` does with `A`
                held = other if type(other.shell) is type(plain) else Contents(plain.copy(), held.entries)
        if plain.format not in NESTED and (data := self._shared(plain.data)) is not None:
            held.has_dropped = len(held.entries) != data.size
            return matrices.open_with(matrix, held, data)
        return matrices.close(matrix, held) if contents.is_traced(held.entries.values) else plain

    def dense_result(self, plain: Any, found: Any) -> Any:
        found = as_array(found.dense() if isinstance(found, Entries) else found)
        found = _cast(found, np.result_type(plain)).reshape(np.shape(plain))
        if id(plain) in self._arrays:  # as `out` is
            target = self._arrays[id(plain)][1]
            items.store(found, target, ...)
            return target
        if not isinstance(plain, np.ndarray):
            return unboxed(found)
        if type(plain) is np.ndarray:
            return in_order(cell(found._value), orders.of_array(plain))
        if plain.size:
            shadows.of(np.asarray(plain))[...] = found
        return plain


def _cast(values: Any, dtype: Any) -> Any:
    return (values if dtype.kind == "c" else values.real).astype(dtype, copy=False)


def fitted(found: Any, plain: Any) -> Entries:
    """What a rule has found, with the shape and dtype of SciPy's result."""
    entries = found if isinstance(found, Entries) else Entries.of_dense(as_array(found))
    entries = entries.reshaped(plain.shape)
    return entries if entries.values.dtype == plain.dtype else entries.with_values(_cast(entries.values, plain.dtype))


def _is_discrete(result: Any) -> bool:
    return result is NotImplemented or (hasattr(result, "dtype") and result.dtype.kind in "biu")


def _apply(name: str, function: Any, arguments: Arguments, keywords: Keywords) -> Any:
    given = contents.mapped(_exposed, (arguments, keywords))
    leaves = contents.leaves(given)
    if not any(map(_is_followed, leaves)):
        for leaf in leaves if WRITING.causes else ():
            if issparse(leaf) or isinstance(leaf, np.ndarray):
                (matrices.recall if issparse(leaf) else loans.recall)(leaf)
        return function(*arguments, **keywords)
    _check_classes(leaves)
    key = _IN_PLACE.get(name) or _REFLECTED.get(name, name)
    rule = operations.RULES.get(key) or operations.CHANGES.get(key)
    is_differentiated = any(_is_followed(leaf) and leaf.dtype.kind in "fc" for leaf in leaves)
    if rule is None and is_differentiated and name not in operations.DISCRETE and not name.startswith("is"):
        raise refusals.no_rule(f"The sparse operation {getattr(function, '__name__', name)}")

    made = Call(*given)
    result = made.run(function)
    positional, named = made.given
    positional = positional[::-1] if name in _REFLECTED else positional
    if rule is None or not is_differentiated or _is_discrete(made.plain[0][0] if key in operations.CHANGES else result):
        made.finish()
        return result if (original := made.original(result)) is None else original
    if key in operations.CHANGES:
        rule(*positional, **named)
        made.detach(positional[0])
        return made.finish(positional[0])
    if (original := made.original(result)) is not None:
        if name in _IN_PLACE:
            positional[0].entries = fitted(rule(result, *positional, **named), result)
        made.finish(positional[0] if name in _IN_PLACE else None)
        return original
    found = rule(result, *positional, **named)
    made.finish()
    if isinstance(found, tuple | list):
        return found
    if not issparse(result):
        if np.asarray(result).dtype == object:
            raise refusals.no_rule(f"{function.__name__}, which takes a sparse matrix for one object,")
        return made.dense_result(result, found)
    return made.sparse_result(result, found)


def _check_classes(things: list[Any]) -> None:
    """The rules know nothing of what a subclass does."""
    for thing in things:
        if issparse(thing) and package_of(type(thing).__module__) != "scipy":
            raise refusals.no_rule(f"{type(thing).__name__}, a subclass of a sparse matrix,")


def _rows(function: Any, matrix: Any) -> Any:
    if not matrices.is_followed(matrix):
        return function(matrix)
    rows = call(type(matrix).tocsr, (matrix,), {}) if matrix.format == "csc" else matrix
    return (call(operator.getitem, (rows, row), {}) for row in range(matrix.shape[0]))


def _attribute(matrix: Any, name: str) -> Any:
    if name in _KNOWN_AT_ONCE:
        return getattr(matrix, name)
    if not matrices.is_followed(matrix):
        return getattr(matrix, name)
    if name in _PROPERTIES:
        return _apply(name, operator.attrgetter(name), (matrix,), {})
    if name == "__deepcopy__":
        return lambda memo: call(type(matrix).copy, (matrix,), {})
    if name == "__reduce_ex__":  # for `copy.copy`
        return lambda protocol: (type(matrix), (matrix,))
    if matrix.format == "lil" and name in ("rows", "data"):
        lists = matrices.contents_of(matrix)
        # The program may be between replacing a row's values and replacing its columns.
        plain = lists.shell if lists.new_rows else lists.plain
        return plain.rows if name == "rows" else _ValueLists(matrix)
    if matrix.format in NESTED:
        if name == "_dict":
            raise _nested_refusal(matrix, name)
    elif name in _ARRAYS:
        matrices.expose(matrix)
        if name == "data" and not matrix.data.size and matrices.contents_of(matrix).has_dropped:
            raise refusals.would_lose("Reading the data of a sparse matrix whose differentiated entries are all 0")
    held = matrices.closed(matrix)
    if held is None or name.startswith("__") or type(getattr(type(matrix), name, None)) is FunctionType:
        return getattr(matrix, name)
    return getattr(held.plain, name)


def _nested_refusal(matrix: Any, name: str) -> Exception:
    return refusals.noted(
        f"The attribute {name} of a differentiated {type(matrix).__name__} has no gradient rule. Index the matrix, "
        "as in A[i, :] = 0, or convert it with .tocsr() first."
    )


class _ValueLists:
    """The `data` of a differentiated LIL matrix, in which a whole row can be replaced."""

    def __init__(self, matrix: Any) -> None:
        self._matrix = matrix

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise _nested_refusal(self._matrix, "data")

    __getitem__ = __array__ = _refuse

    def __setitem__(self, row: Any, values: Any) -> None:
        if not isinstance(row, int | np.integer) or type(values) is not list:
            self._refuse()
        matrices.contents_of(self._matrix).new_rows[range(self._matrix.shape[0])[row]] = list(values)


def _set_attribute(matrix: Any, name: str, value: Any) -> None:
    held = matrices.closed(matrix) if vars(matrix) else None
    if name == "shape" and isinstance(matrix, scipy.sparse.spmatrix):
        return call(type(matrix).set_shape, (matrix, value), {})
    if held is not None and matrix.format in NESTED:
        if name in ("data", "rows", "_dict", "dtype"):
            raise _nested_refusal(matrix, name)
        setattr(held.shell, name, value)
    elif held is not None:
        matrices.expose(matrix)
    if name in _ARRAYS and type(value) not in SCALARS:
        value = contents.mapped(lambda x: contents.plain(x) if x.dtype.kind in "biu" else x, value)
        matrices.note(matrix)
        reach.forget()
    setattr(matrix, name, value)
