"""Printing, saving and loading. None of these has a gradient."""

import io
import tempfile

import numpy as np

from operations.table import integers, reals, row


def saved(save, load):
    def round_trip(x):
        file = io.BytesIO()
        save(file, x)
        file.seek(0)
        return load(file, x)

    return round_trip


def from_file(x):
    with tempfile.TemporaryFile() as file:
        x.tofile(file)
        file.seek(0)
        return np.fromfile(file, x.dtype, like=x)


def constant(function, *covers):
    return row(function, reals(3, 5), integers(4), name=(*covers, function)[0].__name__, order=0, covers=covers)


ROWS = [
    *map(constant, (np.array2string, np.array_str, np.array_repr)),
    constant(saved(np.save, lambda file, x: np.load(file)), np.save),
    *(constant(saved(save, lambda file, x: np.load(file)["arr_0"]), save) for save in (np.savez, np.savez_compressed)),
    constant(saved(np.savetxt, lambda file, x: np.loadtxt(file, like=x)), np.loadtxt, np.savetxt),
    constant(saved(np.savetxt, lambda file, x: np.genfromtxt(file, like=x)), np.genfromtxt),
    constant(lambda x: np.frombuffer(x.tobytes(), x.dtype, like=x), np.frombuffer),
    constant(lambda x: np.fromstring("1 2.5", sep=" ", like=x), np.fromstring),
    constant(from_file, np.fromfile),
]
