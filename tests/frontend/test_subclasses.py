"""Subclasses of ndarray keep their class, their rules and the gradient."""

import numpy as np
import pytest

import undertow as ut
from frontend.comparing import X, check, check_other_transforms, programs

pytestmark = pytest.mark.filterwarnings("ignore:the matrix subclass")

SEEN = np.ma.masked_invalid([1.0, np.nan, 0.5, 2.0])


class Labelled(np.ndarray):
    def __new__(cls, values, label):
        new = np.asarray(values).view(cls)
        new.label = label
        return new

    def __array_finalize__(self, source):
        self.label = getattr(source, "label", None)


class Scaled(np.ndarray):
    """Its elements are in units of `scale`, and a ufunc gives units of 1."""

    scale = 1.0

    def __array_ufunc__(self, ufunc, method, *inputs, **keywords):
        plain = [x.view(np.ndarray) * x.scale if isinstance(x, Scaled) else x for x in inputs]
        return np.asarray(super().__array_ufunc__(ufunc, method, *plain, **keywords)).view(Scaled)


def masked_data(x):
    residuals = SEEN - x
    return np.mean(residuals**2) + (x * SEEN).sum() + np.exp(x + SEEN).std() + residuals.filled(7.0) @ x


def a_mask_on_the_input(x):
    kept = np.ma.masked_less(x, 0.5)
    kept[3] = kept[1] * kept[2]
    return np.ma.log(kept).sum() + kept.compressed()[0] + kept.count()


def matrices(x):
    a = np.matrix([[x[0], 1.0], [x[1], x[2]]])
    b = np.asmatrix(np.eye(2)) * x[3]
    return float((a * a.T * b + a.I)[0, 1]) + (a**2).sum() + np.asarray(a[0]).ravel() @ x[:2]


def attributes(x):
    signal = Labelled(x * x, "volts")
    result = np.sin(signal[1:]) * 2 - signal[[0, 0, 1]].copy()
    result += x[:3]
    assert type(result) is Labelled and result.label == "volts"
    return float(result.sum()) + sum(signal) + signal.max().item()


def a_view_shares_its_elements(x):
    y = x * 1
    y.view(Labelled)[0] = x[1] * x[2]
    return y @ y


def overridden_ufuncs(x):
    lengths = (x * 1).view(Scaled)
    lengths.scale = 1000.0
    return float(np.add.reduce(np.sqrt(lengths) + x))


PROGRAMS = programs(globals())


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_subclass_keeps_the_gradient(name, mode):
    check(PROGRAMS[name])


@pytest.mark.parametrize("name", PROGRAMS)
def test_under_every_transform(name):
    check_other_transforms(PROGRAMS[name], is_straight=False)


def test_a_class_that_changes_values_unseen_is_refused():
    class Doubling(np.ndarray):
        def __array_wrap__(self, array, context=None, return_scalar=False):
            return (2 * array).view(Doubling)

    with pytest.raises(ut.GradientError, match="sin of a Doubling"):
        ut.vjp(lambda x: np.sin(x.view(Doubling)), X)
