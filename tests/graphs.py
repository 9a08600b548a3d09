"""The graph and the schedule of a function, for tests that look at what the compiler makes of it."""

from unittest import mock

import undertow as ut
from undertow.backends.cpu.arithmetic import is_native
from undertow.compiler.loops import Parallel
from undertow.compiler.pipeline import schedule_of
from undertow.recording import recorder
from undertow.runtime import launches


def graphs_of(function, *arrays):
    """The graph, at its sizes, of each run that computes `function(*arrays)`."""
    graphs, interpret = [], launches.Launch.interpret

    def noting(launch, *arguments):
        graphs.append(launch.block.concrete(launch.variant.graph))
        return interpret(launch, *arguments)

    with ut.config(compile="off"), mock.patch.object(launches.Launch, "interpret", noting):
        results = function(*map(ut.asarray, arrays))
        recorder.flush()
    del results
    return graphs


def scheduled(function, *arrays, threads=2):
    (graph,) = graphs_of(function, *arrays)
    return schedule_of(graph, is_native, (), threads)


def every_step(schedule):
    return [inner for step in schedule.steps for inner in (step.body if isinstance(step, Parallel) else [step])]
