"""From a list of genes to the source of a function.

A gene is a few bytes that make all the choices of one statement, and any bytes will do. So Hypothesis shrinks a program
by dropping genes and lowering bytes, and a gene that begins with 0 writes nothing.
"""

import itertools
import re
import textwrap
import warnings
from contextlib import suppress

import numpy as np

from fuzz import grammar
from fuzz.inputs import ARRAYS, EXTRAS, ON_NUMPY, arguments

GENE_BYTES = 16

_MAX_ELEMENTS, _MAX_LENGTH, _MAX_AXES, _MAX_MAGNITUDE = 15_000, 500, 4, 1e3
_REFUSALS = (ValueError, IndexError, TypeError, AttributeError, ZeroDivisionError)
_SLICES = [":", ":", ":", "::-1", "::2", "1:", ":-1", "1:-1", "1:3", "-1:", ":1", "-2::-2", "k:k + 2", "k:", "None"]


class Gene:
    def __init__(self, content):
        self._bytes = itertools.cycle(content)

    def pick(self, options):
        return options[next(self._bytes) % len(options)]


def _fits(shape, into):
    return len(shape) <= len(into) and all(a in (1, b) for a, b in zip(shape[::-1], into[::-1]))


def _is_modest(x):
    is_small = x.size <= _MAX_ELEMENTS and x.ndim <= _MAX_AXES and max(x.shape, default=0) <= _MAX_LENGTH
    return is_small and abs(x).max(initial=0) < _MAX_MAGNITUDE


class Holes(dict):
    """The text for each hole of one statement, chosen when it is first asked for."""

    def __init__(self, writer, gene, kinds, among=None):
        self.writer, self.pick = writer, gene.pick
        names = [name for name in among or writer.names if writer.example(name).dtype.kind in kinds]
        self["x"] = self.pick(self.pick([names[-1:], names[-3:], names]))
        self.ndim = writer.example(self["x"]).ndim

    def __missing__(self, hole):
        return self.setdefault(hole, getattr(self, hole)())

    def _related(self, relation, names, to=None):
        """Those of `names` whose shapes stand in `relation` to that of `{x}`, at every size."""
        shapes = self.writer.shapes(to or self["x"])
        return [name for name in reversed(names) if all(map(relation, self.writer.shapes(name), shapes))]

    def y(self):
        """Something that broadcasts to the shape of `{x}`."""
        return self.pick(self._related(_fits, ["data", *self.writer.names]))

    def real(self):
        names = self._related(_fits, self.writer.names)
        return self.pick([name for name in names if self.writer.example(name).dtype.kind == "f"])

    def source(self):
        """Something real to store in `{x}`, from outside its buffer."""
        aliases = self.writer.aliases(self.writer.example(self["x"]))
        names = [name for name in self._related(_fits, self.writer.names) if name not in aliases]
        return self.pick([*(name for name in names if self.writer.example(name).dtype.kind == "f"), "np.mean(c)"])

    def scalar(self):
        """A Python float that has a gradient."""
        name = self.pick([name for name in self.writer.names if self.writer.example(name).dtype.kind == "f"])
        forms = ["float(np.mean({}))", "{}.flat[0].item()", "{}.item(-1)", "{}.ravel()[:2].tolist()[-1]"]
        return self.pick(forms).format(name)

    def formula(self):
        return self.pick(grammar.FORMULAS).format(t=self["scalar"])

    def order(self):
        return self.pick(["'C'", "'F'"])

    def field(self):
        return f"{self['x']}_field"

    def other(self):
        """Something that broadcasts with `{x}`, either way."""
        return self.pick(self._related(lambda a, b: _fits(a, b) or _fits(b, a), self.writer.names))

    def twin(self):
        return self.pick(self._related(tuple.__eq__, self.writer.names))

    def part(self):
        """Something that can be stored in `{x}[{window}]`."""
        names = self._related(_fits, self.writer.names, f"{self['x']}[{self['window']}]")
        return self.pick([*(f"{name}.copy()" for name in names), "k"])

    def factor(self):
        names = [text for name in self.writer.names for text in (name, f"{name}.T")]
        return self.pick(self._related(lambda a, b: a and a[-2:][0] == b[-1], names))

    def axis(self):
        return self.pick(range(self.ndim))

    def along(self):
        """What goes before an index for `{axis}`."""
        return ":, " * self["axis"]

    def axes(self):
        chosen = tuple(axis for axis in range(self.ndim) if self.pick([False, True]))
        return f"{chosen or self['axis']}{self.pick(['', ', keepdims=True', ', keepdims=True'])}"

    def permutation(self):
        return self.pick(list(itertools.permutations(range(self.ndim))))

    def position(self):
        return self.pick(["0", "-1", "k", "-k", *["i", "i - 1"] * 2 * self.writer.loops])

    def window(self):
        return ", ".join(self.pick([*_SLICES, *[self.position()] * 4]) for _ in range(self.ndim)) or "..."

    def shape(self):
        x = self["x"]
        return self.pick(["-1", f"len({x}), -1", f"-1, {x}.shape[-1]", f"{x}.shape[::-1]", f"1, *{x}.shape", "-1, 2"])

    def rows(self):
        return self.pick(["rows", "rows", "[0, -1, 0]", "rows[:k]", "rows * 9"])

    def number(self):
        return self.pick(["s", "s", "0.5", "2", "single(s)", *["(i + 1) / 4"] * self.writer.loops])

    def whole(self):
        """Small integers in the shape of `{x}`."""
        dtype = self.pick(["int", "np.int32", "np.int8", "np.int16", "np.uint8", "np.uint64"])
        return f"(np.tanh({self['x']}) * 3.3 + {3.456 if 'u' in dtype else 0.123}).astype({dtype})"

    def mode(self):
        return self.pick(["grad", "jvp", "vjp"])


class Writer:
    """Runs each statement with NumPy as it goes, and keeps those that work.

    It runs them for every turn, even one that repeats a size: `k` differs, and with it shapes and memory orders.

    Attributes:
        names: The arrays in scope, oldest first.
        unread: Those that nothing has read since they were made or written to. The program returns them.
    """

    def __init__(self, genes, sizes, dtype):
        self.genes = (Gene(content) for content in genes if content[0])
        self.scopes = [ON_NUMPY | arguments(turn, *pair, dtype) | {"i": 0} for turn, pair in enumerate(sizes)]
        self.names, self.unread = list(ARRAYS), {}
        self.fresh = (f"v{number}" for number in itertools.count())
        self.loops = 0

    def example(self, name):
        return self.scopes[0][name]

    def shapes(self, text):
        return [(scope[text] if text in scope else eval(text, scope)).shape for scope in self.scopes]

    def source(self):
        with warnings.catch_warnings(action="ignore"):
            body = "\n".join(line for gene in self.genes for line in self.statement(gene, depth=0))
        results = [name if self.example(name).dtype.kind in "fc" else f"{name} * s" for name in self.unread] or ["a"]
        body += f"\nreturn [{', '.join(results)}]"
        parameters = [name for name in (*ARRAYS, *EXTRAS) if re.search(rf"\b{name}\b", body) or name == "a"]
        return f"def program({', '.join(parameters)}):\n{textwrap.indent(body.strip(), '    ')}\n"

    def statement(self, gene, depth):
        """The lines that a gene writes: none, if NumPy refuses two tries."""
        nested = [self.block, self.block, self.checkpointed] if depth < 2 else []
        plain = [self.allocation] * 3 + [self.conversion] * 3 + [self.store, self.field]
        kind = gene.pick([self.expression] * 30 + [self.write] * 10 + [self.transform] + nested + plain)
        for _ in range(2):
            with suppress(*_REFUSALS):
                return kind(gene, depth)
        return []

    def filled(self, gene, templates, among=None):
        kinds, template = gene.pick(templates)
        holes = Holes(self, gene, kinds, among)
        return template.format_map(holes), holes["x"]

    def note_reads(self, text):
        for name in re.findall(r"\w+", text):
            self.unread.pop(name, None)

    def expression(self, gene, depth, templates=None, among=None):
        text, _ = self.filled(gene, templates or gene.pick(grammar.EXPRESSIONS), among)
        code = compile(text, "<statement>", "eval")
        try:
            results = [eval(code, scope) for scope in self.scopes]
        except IndexError:
            # An operation that raises must leave the recording as it was.
            return ["with suppress(IndexError):", f"    {text}"] if gene.pick([0, 0, 0, 1]) and "[" in text else []
        if not all(map(_is_modest, results)):
            raise ValueError("too large")
        return [f"{self.define(text, results)} = {text}"]

    def aliases(self, x):
        return [name for name in self.names if np.may_share_memory(self.example(name), x)]

    def define(self, text, results):
        self.note_reads(text)
        name = next(self.fresh)
        self.names.append(name)
        self.unread[name] = None
        for scope, result in zip(self.scopes, results):
            scope[name] = result
        return name

    def transform(self, gene, depth):
        return self.expression(gene, depth, grammar.TRANSFORMS)

    def conversion(self, gene, depth):
        return self.expression(gene, depth, grammar.CONVERSIONS)

    def store(self, gene, depth):
        return self.write(gene, depth, grammar.STORES)

    def attempts(self, depth, steps, among):
        """The lines of those steps that NumPy accepts. Each takes a gene, and its `{x}` from what `among` gives."""
        lines = []
        for (kind, templates), gene in zip(steps, self.genes):
            with suppress(*_REFUSALS):
                lines += kind(gene, depth, templates, among())
        return lines

    def allocation(self, gene, depth):
        """A plain ndarray, views of it, and stores through any of them. Chance alone would seldom line these up."""
        first = len(self.names)
        lines = self.expression(gene, depth, grammar.ALLOCATIONS)
        view, store = (self.expression, grammar.VIEWS), (self.write, grammar.STORES)
        steps = gene.pick([[view, store], [store], [view, view, store], [view, store, view, store]])
        return lines + self.attempts(depth, steps, lambda: self.names[first:])

    def field(self, gene, depth):
        """An object with work arrays, and uses of it. Later statements reach its values as any other array."""
        text, _ = self.filled(gene, [(grammar.REAL, "helpers.Field({x}, {order})")])
        fields = [eval(text, scope) for scope in self.scopes]
        name = self.define(text, [field.values for field in fields])
        for scope, field in zip(self.scopes, fields):
            scope[f"{name}_field"] = field
        write, read = (self.write, grammar.FIELD_WRITES), (self.expression, grammar.FIELD_READS)
        steps = gene.pick([[write, read], [read, write], [write, write, read]])
        return [f"{name}_field = {text}", f"{name} = {name}_field.values", *self.attempts(depth, steps, lambda: [name])]

    def write(self, gene, depth, templates=grammar.WRITES, among=None):
        text, target = self.filled(gene, templates, among)
        if not self.example(target).flags.writeable:
            raise ValueError("read-only, which ufunc.at would overlook")
        code = compile(text, "<statement>", "exec")
        before = [scope[target].copy() for scope in self.scopes]
        try:
            for scope in self.scopes:
                exec(code, scope)
                # A NaN in one operand of a matrix product reaches the other's gradient, even where it does not count.
                if not _is_modest(scope[target]):
                    raise ValueError("too large, or NaN")
        except _REFUSALS:
            for scope, values in zip(self.scopes, before):
                scope[target][...] = values
            raise
        self.note_reads(text)
        self.unread[gene.pick([target, *self.aliases(self.example(target))[:1] * 3])] = None
        return [text]

    def inner_lines(self, gene, depth):
        genes = list(itertools.islice(self.genes, gene.pick([1, 2, 3, 4])))
        return [line for inner in genes for line in self.statement(inner, depth + 1)]

    def leave(self, count):
        """Take all but the first `count` names out of scope."""
        for name in self.names[count:]:
            self.unread.pop(name, None)
        del self.names[count:]

    def block(self, gene, depth):
        header, _ = self.filled(gene, grammar.BLOCKS)
        is_loop, count = header.startswith("for"), len(self.names)
        if is_loop and self.loops:
            header = "for i in range(2):"
        self.loops += is_loop
        lines, last = self.inner_lines(gene, depth), self.names[-1]
        self.leave(count)
        carries = [(kinds, text.replace("{last}", last)) for kinds, text in grammar.CARRIES]
        for _ in range(4):
            with suppress(*_REFUSALS):
                lines += self.write(gene, depth, carries)
                break
        self.loops -= is_loop
        return [header, *(f"    {line}" for line in lines)] if lines else []

    def checkpointed(self, gene, depth):
        count = len(self.names)
        lines, last = self.inner_lines(gene, depth), self.names[-1]
        results = [scope[last].copy("K") for scope in self.scopes]
        self.leave(count)
        rebound = [name for name in self.names if any(re.match(rf" *{name} \S?= ", line) for line in lines)]
        lines = [f"nonlocal {name}" for name in rebound] + lines + [f"return {last}.copy('K')"]
        return ["def inner():", *(f"    {line}" for line in lines), f"{self.define('', results)} = checkpoint(inner)()"]
