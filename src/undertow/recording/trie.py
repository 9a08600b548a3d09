"""The trie of the sequences of operations recorded so far. This file is what happens on a miss.

An edge's key is `(op, *operands)`, with each operand as one of:

    n >= 0       result n of this block
    ~n           input n of this block
    a Signature  a new input
    a class      a new scalar input

A miss costs as much as a thousand hits, so a root whose paths on small arrays seldom repeat gives up. Its blocks
end wherever their paths fork. If that leaves them very short, or if their shapes vary, it becomes *single*: see
`recipes`.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any, TypeAlias

from undertow import observing, settings
from undertow.counters import COUNTERS
from undertow.ir import Graph, Type, Var, located
from undertow.primitives import views
from undertow.recording import callsites, operations, recipes, steps
from undertow.recording.operations import Operand, Typed, bytes_of
from undertow.recording.steps import Ending
from undertow.runtime import launches, merging
from undertow.runtime.programs import block_of, devices_of
from undertow.runtime.queue import HEAVY_BYTES
from undertow.runtime.values import Signature

Key: TypeAlias = tuple[Any, ...]

# Cold paths are forgotten at this weight: one for each step, and for each node of a block that hangs from it.
MAX_WEIGHT = 250_000
MAX_BLOCK = 256
# A loop body shorter than this is unrolled until it is not: each block costs about as much as a dozen operations.
MIN_LOOP = 12

_NODES_A_FORWARD_NODE = 3  # with its backward blocks
_LIGHT_BYTES = 512 << 10  # with a larger result, fusing and threads are worth a miss
_MAX_CUTS = 8  # of one step. Beyond them the recorder finds the next root by its call site.
# So many blocks from one root, or first operations, are a sign of trouble if each has been used only so often.
_MANY_BLOCKS, _FORKING_USES = 16, 50
_MANY_STARTS, _SINGLE_USES = 12, 8
_SHORT_BLOCK = 2
_MAX_STARTS = 400  # however often each is used
# A program with so many new sites has more code than is worth compiling. Each of them then has to prove hot.
_MANY_SITES, _HOT_ENTRIES, _SITES_OF_A_STREAK = 1000, 2000, 100


class Step(steps.Step):
    """
    Attributes:
        place: See `callsites.place`.
        site: The root at which a block that began with the last operation would have begun.
        is_light: Every result on the path is small.
        blocks: For a root, how many light blocks have begun at it.
        ends_at_forks: For a root, that no step after it has more than one way on.
    """

    __slots__ = ("blocks", "ends_at_forks", "inputs", "is_light", "place", "results", "root", "scalars", "site")
    parent: Step | None

    def __init__(self, parent: Step | None = None, place: int = 0, site: Step | None = None) -> None:
        super().__init__(parent)
        self.root: Step = parent.root if parent else self
        self.place, self.site = place, site
        self.inputs: list[Typed] = []
        self.scalars: list[Var] = []
        self.results: list[Typed] = []
        self.largest = parent.largest if parent else 0
        self.is_light: bool = parent.is_light if parent else True
        self.blocks, self.ends_at_forks = 0, False

    def path(self) -> list[Step]:
        """The steps from the root, which is left out, to this one."""
        found, step = [], self
        while step.parent is not None:
            found.append(step)
            step = step.parent
        return found[::-1]

    def descendants(self) -> Iterator[Step]:
        """Each comes before its own, which are looked for only then."""
        pending = list(self.edges.values())
        while pending:
            yield (step := pending.pop())
            pending += step.edges.values()

    def end_here(self) -> None:
        self.keep({}, self.cuts)
        self.is_last = True


def ending_of(graph: Graph, inputs: list[Signature], devices: Any) -> Ending:
    ending = Ending(block_of(graph, devices), inputs)
    weigh(len(graph.nodes))
    return ending


def end(step: Step) -> None:
    """Give a step its ending."""
    path = step.path()
    inputs = [typed for step in path for typed in step.inputs]
    scalars = [var for step in path for var in step.scalars]
    results = [typed for step in path for typed in step.results]
    graph = Graph.of([var for var, _ in inputs], scalars, [var for var, _ in results])
    devices = devices_of(*((signature.device for _, signature in side) for side in (inputs, results)))
    step.ending = ending_of(graph, [signature for _, signature in inputs], devices)
    if step.is_light and devices is None and observing.current is None:
        step.root.blocks += 1
        _review(step.root)


# Each block starts from the root for the user's call site, so that one program does not inherit another's cuts.
# The key holds the id of a code object: should that be reused, the worst that follows is a poor cut.
_ROOTS: dict[Hashable, Step] = {}
_NEW_ROOTS: list[Step] = []
_weight = _sites_of_call = 0
_has_many_sites = False


def root(mode: Hashable) -> Step:
    global _sites_of_call, _weight
    frame = callsites.user_frame()
    site = id(frame.f_code), frame.f_lasti, settings.current.device, mode
    if site not in _ROOTS:
        _ROOTS[site] = Step()
        _weight += 1
        if observing.current is None:
            _sites_of_call += 1
            _NEW_ROOTS.append(_ROOTS[site])
            _review_new_sites()
    return _ROOTS[site]


def _review_new_sites() -> None:
    global _has_many_sites
    if _has_many_sites or len(_NEW_ROOTS) > _MANY_SITES:
        _has_many_sites = True
        while _NEW_ROOTS:
            if (new := _NEW_ROOTS.pop()).entries < _HOT_ENTRIES // 2 and not new.is_single:
                new.is_single, new.single_until = True, _HOT_ENTRIES


def begin_call() -> None:
    """An outermost transform begins. New sites are counted over calls for as long as each brings some."""
    global _has_many_sites, _sites_of_call
    if _sites_of_call < (1 if _has_many_sites else _SITES_OF_A_STREAK):
        _NEW_ROOTS.clear()
        _has_many_sites = False
    _sites_of_call = 0


def extend(step: Step, key: Key, mode: Hashable) -> None:
    """Give a step an edge or a cut for a key, unless it becomes the last of its block."""
    COUNTERS.misses += 1
    path, place, site = step.path(), callsites.place(), root(mode)
    if path and step.root.ends_at_forks and step.is_light and step.edges:
        return step.end_here()
    stays_single = site.is_single and not 0 < site.single_until < 2 * site.entries
    has_looped = any(earlier.place == place for earlier in path[: 1 - MIN_LOOP])
    if len(path) >= MAX_BLOCK or has_looped or (path and stays_single and step.is_light):
        step.cuts[key] = site
        step.is_last = len(step.cuts) >= _MAX_CUTS and not step.edges
        return weigh(1)

    new = Step(step, place, site)
    op, *parts = key
    with located(callsites.user_line()):
        new.results, new.gives_tuple, new.immediate, new.elements = operations.apply(op, _operands(parts, path, new))
    new.signatures = tuple(signature for _, signature in new.results)
    for var, _ in new.results:
        if var.node and var.node.primitive.cost and (nbytes := bytes_of(var)) >= HEAVY_BYTES:
            new.largest = max(new.largest, nbytes)
        # A write is done in place, so it takes no longer for a large array.
        new.is_light &= bytes_of(var) <= _LIGHT_BYTES or var.made_by(views.update) is not None
    weigh(1)
    step.edges[key] = new
    return None


def _operands(parts: list[Any], path: list[Step], new: Step) -> list[Operand]:
    """Those that enter the block here are added to `new`."""
    results = [typed for step in path for typed in step.results]
    inputs = [typed for step in path for typed in step.inputs]
    operands: list[Operand] = []
    for part in parts:
        if isinstance(part, type):
            var = operations.scalar_var(part)
            new.scalars.append(var)
            operands.append((var, None))
            continue
        if isinstance(part, Signature):
            new.inputs.append((Var(Type(part.shape, part.dtype)), part))
            inputs.append(new.inputs[-1])
            part = ~(len(inputs) - 1)
        operands.append(results[part] if part >= 0 else inputs[~part])
    return operands


def _is_reused(root: Step) -> bool:
    return 0 < _SINGLE_USES * len(root.edges) <= root.entries


def _forks_early(step: Step, depth: int = _SHORT_BLOCK) -> bool:
    children = list(step.edges.values())
    is_fork = step.parent is not None and len(children) + len(step.cuts) > 1
    return is_fork or (depth > 0 and any(_forks_early(child, depth - 1) for child in children))


def _review(root: Step) -> None:
    """A light block has begun at a root for the first time."""
    starts = sum(step.is_light for step in root.edges.values())
    if starts > _MAX_STARTS or (starts > _MANY_STARTS and not _is_reused(root)):
        # What follows such an operation has the same trouble, and would take as many misses to find out.
        for site in root, *(step.site for step in root.descendants() if step.is_light and step.site):
            if site is root or not _is_reused(site):
                site.is_single, site.single_until = True, 0
    elif root.blocks > _MANY_BLOCKS and _forks_early(root):
        root.is_single, root.single_until = True, 0  # its blocks are hardly longer than the recipes, which sites share
    elif root.blocks > _MANY_BLOCKS and root.entries < _FORKING_USES * root.blocks and not root.ends_at_forks:
        root.ends_at_forks = True
        for step in root.descendants():
            if step.is_light and step.edges and len(step.edges) + len(step.cuts) > 1:
                step.end_here()


def forget() -> None:
    """Begin a new trie. Programs and their machine code stay."""
    global _weight
    _weight = 0
    while _ROOTS:
        _forget_root(_ROOTS.popitem()[1])
    recipes.RECIPES.clear()
    launches.forget()
    merging.forget()


def _forget_root(root: Step) -> None:
    root.keep({}, {})
    root.is_forgotten = True  # a cut, or the cache of call sites, may still lead to it


def weigh(added: int) -> None:
    """Count something that the trie keeps alive. Call this under the lock."""
    global _weight
    _weight += added
    if _weight > MAX_WEIGHT:
        _weight = _keep_warm_paths()
        merging.forget()
        if 2 * _weight > MAX_WEIGHT:
            forget()


def _keep_warm_paths() -> int:
    """Forget the blocks that have run at most once since the last time. Returns the weight of what stays."""
    weight = 0
    for site, root in list(_ROOTS.items()):
        warm: set[Step] = set()
        for step in reversed([root, *root.descendants()]):
            step.keep({key: child for key, child in step.edges.items() if child in warm}, {})
            if step.ending is not None and step.ending.runs > 1:
                weight += _NODES_A_FORWARD_NODE * len(step.ending.block.program.graph.nodes)
                step.ending.runs = 0
            else:
                step.ending = None
            if step.edges or step.ending:
                warm.add(step)
        weight += len(warm) + 1
        if not root.edges and not (root.is_single and root.entries):
            _forget_root(_ROOTS.pop(site))
    return weight
