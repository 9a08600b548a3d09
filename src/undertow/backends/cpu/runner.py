"""The native loop over a queue of runs: one call from Python, however many blocks.

For each run it reads the launch's *plan*, a `bytes` of 64-bit words that `plans` writes, and fills a *frame* for the
block's code. It makes the output arrays, or takes them over from inputs that nothing else can see.

    plan:   the fields of `Header`, the sizes, a letter for each scalar, an `Entry` for each output, the outputs' shapes
    frame:  the words named below, then the inputs, the outputs and the scalars

A run that fails stays in the queue. If it has begun to overwrite its inputs, which only a failed host call can end, it
gets its *progress* for a sixth item: a list of its frame and its outputs. Launched again, it carries on from that call.

It relies on CPython's and NumPy's object layouts, which `support.check_layouts` confirms before any of it runs.
"""

from __future__ import annotations

from enum import IntEnum

from undertow.backends.cpu.allocator import FREE, MALLOC
from undertow.backends.cpu.assembler import Function, Module, Val, Variable
from undertow.backends.holder import DATA_OFFSET
from undertow.compiler.loops import Origin

RUN_QUEUE, CALL_HOST, CONTEXT = "undertow_run_queue", "undertow_call_host", "undertow_context"

Header = IntEnum("Header", "CODE WORK NO_RETURN ARENA_BYTES HOST NATIVE_OPS HOST_OPS SIZES SCALARS OUTPUTS", start=0)
Entry = IntEnum("Entry", "ORIGIN SOURCE MAY_TAKE SLOT DTYPE NDIM SHAPE_AT BYTES", start=0)
# The words of `CONTEXT`, which Python sets once.
Context = IntEnum("Context", "NONE NDARRAY HANDLER NATIVE_OPS HOST_OPS", start=0)

# Words of a frame. STEP is the step to begin from, and then the one under way. `stopping` explains those after it.
ARENA, HOST, SIZES, STEP, NO_RETURN, STOPPED, WATCHER, TICK, FIRST_INPUT = range(9)
SCALAR_WORDS = 2
# Work, as the compiler counts it, that takes about a millisecond. After so much, Python gets its turn.
TURN_WORK = 20_000_000

# Words of a Python object.
REFERENCES, TYPE, LIST_LENGTH, LIST_ITEMS, ARRAY_DATA, ARRAY_FLAGS, BYTES_CONTENT = 0, 1, 2, 3, 2, 8, 4
OWNS_DATA, WRITABLE = 0x4, 0x400
_INPUTS, _SCALARS, _RESULTS, _LAUNCH, _PROGRESS = range(1, 6)  # items of a run


def _item(sequence: Val, position: Val | int) -> Val:
    return sequence.at(LIST_ITEMS).load("ptr").at(position)


def _data(holder: Val) -> Val:
    return holder.at(DATA_OFFSET, "i8")


def _context(f: Function, word: int) -> Val:
    return f.symbol(CONTEXT).at(word).load("ptr")


def _replace(place: Val, new: Val) -> None:
    """Put a reference that the caller owns in place of another."""
    old = place.load("ptr")
    place.store(new)
    place.function.call("Py_DecRef", "void", old)


def _referenced(thing: Val) -> Val:
    thing.function.call("Py_IncRef", "void", thing)
    return thing


def _output(module: Module) -> str:
    """A new reference to the array for one output, or null if there is no memory."""
    f = Function(module, "ptr", ("ptr", "ptr", "ptr", "ptr"))
    plan, entry, inputs, made = f.parameters
    origin, source = entry.at(Entry.ORIGIN).load(), entry.at(Entry.SOURCE).load()
    with f.when(origin.eq(Origin.REPEATED)):
        f.ret(_referenced(made.at(source).load("ptr")))
    with f.when(origin.ne(Origin.NEW)):
        holder = _item(inputs, source).load("ptr")
        given = _data(holder).load("ptr")
        flags = given.at(ARRAY_FLAGS).load("i32")
        is_spare = holder.at(REFERENCES).load().eq(1) & given.at(REFERENCES).load().eq(1) & (flags & WRITABLE).ne(0)
        is_spare &= entry.at(Entry.MAY_TAKE).load().ne(0)
        with f.when((flags & OWNS_DATA).ne(0) & (is_spare | origin.eq(Origin.PASSED))):
            f.ret(_referenced(given))
    null, dtype = f.constant("ptr", 0), _referenced(entry.at(Entry.DTYPE).load("ptr"))
    shape = entry.at(Entry.NDIM).load().cast("trunc", "i32"), plan.at(entry.at(Entry.SHAPE_AT).load())
    kind = _context(f, Context.NDARRAY)
    array = f.call("PyArray_NewFromDescr", "ptr", kind, dtype, *shape, null, null, f.constant("i32", 0), null)
    with f.when(array.ne(0) & (origin.eq(Origin.UPDATED) | origin.eq(Origin.PASSED))):
        given = _data(_item(inputs, source).load("ptr")).load("ptr")
        addresses = (x.at(ARRAY_DATA).load("ptr") for x in (array, given))
        f.call("memmove", "ptr", *addresses, entry.at(Entry.BYTES).load())
    f.ret(array)
    return module.internal(f)


def _read_scalar(number: Val, letter: Val, place: Val) -> None:
    f = number.function
    with f.when(letter.eq(ord("f"))):
        place.store(f.call("PyFloat_AsDouble", "double", number))
    with f.when(letter.eq(ord("i"))):
        place.store(f.call("PyLong_AsLongLong", "i64", number))
    with f.when(letter.eq(ord("b"))):
        place.store(f.call("PyObject_IsTrue", "i32", number).cast("sext", "i64"))
    with f.when(letter.eq(ord("c"))):
        parts = f.call("PyComplex_AsCComplex", "{ double, double }", number)
        for part in range(2):
            place.at(part).store(f.emit("double", 1, f"extractvalue {parts}, {part}"))


def _suspend(module: Module) -> str:
    """Give a run its progress, or failing that take its results away, since they are lost.

    Returns a new reference to a capsule that owns the frame, or null.
    """
    destroy = Function(module, "void", ("ptr",))
    null = destroy.constant("ptr", 0)
    destroy.call(FREE, "void", null, destroy.call("PyCapsule_GetPointer", "ptr", destroy.parameters[0], null), 0)

    f = Function(module, "ptr", ("ptr", "ptr", "ptr", "i64"))
    run, frame, made, count = f.parameters
    progress = f.call("PyList_New", "ptr", count + 1)
    capsule = f.call("PyCapsule_New", "ptr", frame, null, f.symbol(module.internal(destroy)))
    is_kept = Variable(progress.ne(0) & capsule.ne(0))
    with f.when(is_kept.get()):
        _item(progress, 0).store(_referenced(capsule))
        with f.loop(0, count) as position:
            _item(progress, position + 1).store(_referenced(made.at(position).load("ptr")))
        is_kept.set(f.call("PyList_Append", "i32", run, progress).eq(0))
    with f.when(~is_kept.get()):
        results = _item(run, _RESULTS).load("ptr")
        f.call("PyList_SetSlice", "i32", results, 0, results.at(LIST_LENGTH).load(), null)
    f.call("Py_DecRef", "void", progress)
    f.ret(capsule)
    return module.internal(f)


def _run(module: Module) -> str:
    """Run one block whose inputs are all there. Returns whether that went well; if not, an exception is set."""
    output, suspend = _output(module), _suspend(module)
    f = Function(module, "i1", ("ptr", "ptr"))
    run, plan = f.parameters
    inputs, scalars, results = (_item(run, position).load("ptr") for position in (_INPUTS, _SCALARS, _RESULTS))
    input_count = inputs.at(LIST_LENGTH).load()
    scalar_count, output_count = plan.at(Header.SCALARS).load(), plan.at(Header.OUTPUTS).load()
    letters = plan.at(plan.at(Header.SIZES).load() + len(Header))
    entries = letters.at(scalar_count)

    words = input_count + output_count * 2 + scalar_count * SCALAR_WORDS + FIRST_INPUT
    null, frame_bytes = f.constant("ptr", 0), (words * 8 + 63) & -64
    is_resumed, progress, memory = run.at(LIST_LENGTH).load() > _PROGRESS, Variable(null), Variable(null)
    with f.when(is_resumed) as otherwise:
        progress.set(_item(run, _PROGRESS).load("ptr"))
        memory.set(f.call("PyCapsule_GetPointer", "ptr", _item(progress.get(), 0).load("ptr"), null))
        otherwise()
        memory.set(f.call(MALLOC, "ptr", null, frame_bytes + plan.at(Header.ARENA_BYTES).load()))
        with f.when(memory.get().eq(0)):
            f.call("PyErr_NoMemory", "ptr")
            f.ret(False)
        memory.get().at(STEP).store(0)
    frame = memory.get()
    frame.at(NO_RETURN).store(plan.at(Header.NO_RETURN).load())
    frame.at(STOPPED).store(0)
    frame.at(WATCHER).store(0)
    frame.at(ARENA).store(frame.at(frame_bytes, "i8"))
    frame.at(HOST).store(plan.at(Header.HOST).load("ptr"))
    frame.at(SIZES).store(plan.at(len(Header)))
    output_words = frame.at(input_count + FIRST_INPUT)
    scalar_words = output_words.at(output_count)
    made = scalar_words.at(scalar_count * SCALAR_WORDS)

    with f.loop(0, input_count) as position:
        given = _data(_item(inputs, position).load("ptr")).load("ptr")
        frame.at(position + FIRST_INPUT).store(given.at(ARRAY_DATA).load("ptr"))
    with f.loop(0, scalar_count) as position:
        _read_scalar(
            _item(scalars, position).load("ptr"), letters.at(position).load(), scalar_words.at(position * SCALAR_WORDS)
        )
    is_well = Variable(f.call("PyErr_Occurred", "ptr").eq(0))  # a number may not fit
    with f.loop(0, output_count) as position:
        made.at(position).store(null)
        with f.when(is_well.get()):
            with f.when(is_resumed) as otherwise:
                made.at(position).store(_referenced(_item(progress.get(), position + 1).load("ptr")))
                otherwise()
                made.at(position).store(f.call(output, "ptr", plan, entries.at(position * len(Entry)), inputs, made))
            array = made.at(position).load("ptr")
            is_well.set(array.ne(0))
            with f.when(array.ne(0)):
                output_words.at(position).store(array.at(ARRAY_DATA).load("ptr"))

    with f.when(is_well.get()):
        # Getting the GIL back from a busy thread takes milliseconds, so a short run keeps it.
        state = Variable(null)
        with f.when(plan.at(Header.WORK).load() >= TURN_WORK):
            state.set(f.call("PyEval_SaveThread", "ptr"))
        is_well.set(f.call(plan.at(Header.CODE).load("ptr"), "i1", frame))
        with f.when(state.get().ne(0)):
            f.call("PyEval_RestoreThread", "void", state.get())

    capsule = Variable(null)
    with f.when(~is_well.get() & ~is_resumed & (frame.at(STEP).load() > frame.at(NO_RETURN).load())):
        capsule.set(f.call(suspend, "ptr", run, frame, made, output_count))
    with f.loop(0, output_count) as position:
        array, slot = made.at(position).load("ptr"), entries.at(position * len(Entry) + Entry.SLOT).load()
        with f.when(is_well.get() & (slot >= 0)) as otherwise:
            _replace(_data(_item(results, slot).load("ptr")), array)
            otherwise()
            f.call("Py_DecRef", "void", array)
    with f.when(~is_resumed & capsule.get().eq(0)):
        f.call(FREE, "void", null, frame, 0)
    f.call("Py_DecRef", "void", capsule.get())
    for counter, count in (Context.NATIVE_OPS, Header.NATIVE_OPS), (Context.HOST_OPS, Header.HOST_OPS):
        _context(f, counter).store(_context(f, counter).load() + plan.at(count).load())
    f.ret(is_well.get())
    return module.internal(f)


def _run_some(module: Module) -> str:
    run_one = _run(module)
    f = Function(module, "i64", ("ptr", "i64"))
    runs, start = f.parameters
    none, count = _context(f, Context.NONE), runs.at(LIST_LENGTH).load()
    work = Variable(f.constant("i64", 0))
    with f.loop(start, count) as position:
        run = _item(runs, position).load("ptr")
        with f.when(run.ne(none)):
            plan = _data(_item(run, _LAUNCH).load("ptr")).load("ptr")
            with f.when(plan.eq(none)):
                f.ret(position)
            inputs = _item(run, _INPUTS).load("ptr")
            with f.loop(0, inputs.at(LIST_LENGTH).load()) as index:
                given = _data(_item(inputs, index).load("ptr")).load("ptr")
                with f.when(given.at(TYPE).load("ptr").ne(_context(f, Context.NDARRAY))):
                    f.ret(position)
            work.set(work.get() + plan.at(BYTES_CONTENT + Header.WORK).load())
            with f.when(~f.call(run_one, "i1", run, plan.at(BYTES_CONTENT))):
                f.ret(position)
            _replace(_item(runs, position), _referenced(none))
            with f.when(work.get() >= TURN_WORK):
                f.ret(position + 1)
    f.ret(count)
    return module.internal(f)


def add_runner(module: Module) -> None:
    """`RUN_QUEUE(runs, start)` runs what it can from `start` on, leaving None, and returns where it stopped."""
    module.zeroed(CONTEXT, len(Context))
    run_some = _run_some(module)

    with module.function(RUN_QUEUE, "i64", "ptr", "i64") as f:
        previous = f.call("PyDataMem_SetHandler", "ptr", _context(f, Context.HANDLER))
        with f.when(previous.eq(0)):
            f.ret(f.parameters[1])
        position = f.call(run_some, "i64", *f.parameters)
        error = f.stack("[3 x ptr]")
        f.call("PyErr_Fetch", "void", error, error.at(1), error.at(2))
        f.call("Py_DecRef", "void", f.call("PyDataMem_SetHandler", "ptr", previous))
        f.call("Py_DecRef", "void", previous)
        f.call("PyErr_Restore", "void", *(error.at(word).load("ptr") for word in range(3)))
        f.ret(position)

    # Calls `host(words)`, with the words as bytes: which call it is, then the address of each array.
    with module.function(CALL_HOST, "i1", "ptr", "ptr", "i64") as f:
        host, words, count = f.parameters
        state = f.call("PyGILState_Ensure", "i32")
        argument = f.call("PyBytes_FromStringAndSize", "ptr", words, count * 8)
        result = Variable(argument)
        with f.when(argument.ne(0)):
            result.set(f.call("PyObject_CallOneArg", "ptr", host, argument))
            f.call("Py_DecRef", "void", argument)
        f.call("Py_DecRef", "void", result.get())
        f.call("PyGILState_Release", "void", state)
        f.ret(result.get().ne(0))
