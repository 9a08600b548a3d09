"""`dump` writes values and gradients that would have been fused away, and lists them by line."""

import csv

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut

X = np.array([0.5, -1.0, 2.0])


def entries(folder):
    """By the code of the line and the name: the values, and the gradient of each."""
    with open(folder / "index.csv", newline="", encoding="utf-8") as index:
        rows = list(csv.DictReader(index))
    assert {row["array"] for row in rows} == {path.name for path in folder.glob("*.npy")}
    gradients = {row["gradient_of"]: np.load(folder / row["array"]) for row in rows}
    found = {}
    for row in rows:
        assert row["file"] == __file__
        if not row["gradient_of"]:
            pair = np.load(folder / row["array"]), gradients.get(row["array"])
            found.setdefault((row["code"], row["name"]), []).append(pair)
    return found


def test_a_region(mode, tmp_path):
    def loss(x):
        before = x * 1
        with ut.dump(tmp_path):
            y = np.sin(before)
            z = 3 * y + y
        return np.sum(z * z)

    assert_allclose(ut.grad(loss)(X), 32 * np.sin(X) * np.cos(X))
    found, y = entries(tmp_path), np.sin(X)
    expected = {
        ("y = np.sin(before)", "sin"): [(y, 32 * y)],
        ("z = 3 * y + y", "multiply"): [(3 * y, 8 * y)],
        ("z = 3 * y + y", "add"): [(4 * y, 8 * y)],
    }
    assert found.keys() == expected.keys()
    for key in expected:
        assert_allclose(found[key], expected[key])


def test_a_region_around_the_transform_and_with_the_nan_finder(tmp_path):
    with ut.find_nans(), ut.dump(tmp_path / "new" / "folder"):
        ut.grad(lambda x: np.sum(np.exp(x)))(X)
    found = {name: pairs for (_, name), pairs in entries(tmp_path / "new" / "folder").items()}
    assert found.keys() == {"exp", "sum"}
    assert_allclose(found["exp"], [(np.exp(X), np.ones(3))])


def test_a_value_in_a_loop_over_two_calls(tmp_path):
    def loss(x):
        for _ in range(2):
            x = ut.dump(tmp_path, 2 * x, "h")
        return x.sum()

    for _ in range(2):
        assert_allclose(ut.grad(loss)(X), [4, 4, 4])
    (pairs,) = entries(tmp_path).values()
    assert_allclose(pairs, [(2 * X, [2, 2, 2]), (4 * X, [1, 1, 1])] * 2)


def test_a_container_with_names_that_are_not_file_names(tmp_path):
    def loss(x):
        tree = ut.dump(tmp_path / "out", {"../é,\n": x * x, "plain": X}, "a/b")
        return np.sum(tree["../é,\n"] * tree["plain"])

    assert_allclose(ut.grad(loss)(X), 2 * X * X)
    found = {name: pairs[0] for (_, name), pairs in entries(tmp_path / "out").items()}
    assert_allclose(found["a/b.../é,\n"], (X * X, X))
    assert found["a/b.plain"][1] is None and list(tmp_path.iterdir()) == [tmp_path / "out"]


def test_under_other_transforms(tmp_path):
    def cube(name):
        folder = tmp_path / name
        return lambda x: ut.dump(folder, x * x) * x

    assert_allclose(ut.vmap(ut.grad(cube("vmap")))(X), 3 * X * X)
    assert_allclose(*entries(tmp_path / "vmap").values(), [(X * X, X)])
    assert ut.grad(ut.grad(cube("second")))(2.0) == 12
    assert ut.jvp(cube("jvp"), (2.0,), (1.0,))[1] == 12
    assert list(entries(tmp_path / "jvp").values()) == [[(4, None)]]
    with pytest.warns(ut.JitWarning):
        step = ut.jit(cube("jit"))
        assert [step(np.array([x])) for x in (1.0, 2.0)] == [1, 8]
    assert len(list((tmp_path / "jit").glob("*.npy"))) == 2


def test_a_value_in_place_of_the_folder():
    with pytest.raises(TypeError, match=r"ut\.dump\(folder, value\)"):
        ut.dump(ut.asarray(X))


def test_none_is_a_value_with_no_arrays(tmp_path):
    assert ut.dump(tmp_path, None) is None
