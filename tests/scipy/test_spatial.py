"""Distances at 0, trees that hold differentiated points, and rotations at the identity."""

import copy
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import spatial
from scipy.spatial import distance, transform
from scipy.spatial.transform import Rotation

import undertow as ut
from differences import assert_two_derivatives

POINTS = np.random.default_rng(0).random((4, 3))
REPEATED = POINTS[[0, 1, 2, 0]]
in_python = pytest.mark.skipif(not hasattr(transform, "_rotation_xp"), reason="Rotation is compiled before SciPy 1.17")


@pytest.mark.parametrize(
    "distances",
    [
        lambda scales: distance.cdist(REPEATED / scales, REPEATED / scales),
        lambda scales: distance.squareform(distance.pdist(REPEATED, "seuclidean", V=scales)),
        lambda scales: distance.cdist(REPEATED * scales, REPEATED * scales, "minkowski", p=1.5),
        lambda scales: spatial.KDTree(REPEATED / scales).query(REPEATED / scales, 4)[0],
    ],
    ids=["cdist", "pdist", "minkowski", "tree"],
)
def test_a_points_distance_from_itself_leaves_a_kernels_derivatives_alone(distances):
    def matern(scales):
        r = distances(scales)
        return np.sum((1 + r) * np.exp(-r) + np.exp(-r))

    assert_two_derivatives(matern, np.array([0.7, 1.3, 0.9]))


def test_distances_need_no_memory_for_each_coordinate():
    x = np.random.default_rng(0).random((300, 100))  # all the differences would take 72 MB
    tracemalloc.start()
    with ut.config(compile="off"):
        gradient = ut.grad(lambda x: distance.pdist(x, "sqeuclidean").sum())(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(gradient, 2 * len(x) * (x - x.mean(0)), atol=1e-9)
    assert peak < 50e6


def test_a_metric_of_the_users_and_a_buffer_for_the_result():
    def spread(w):
        out = np.empty((4, 4))
        distance.cdist(POINTS * w, POINTS + 1, out=out)
        return out.sum() + distance.pdist(POINTS, lambda a, b: (a - b) ** 4 @ w).sum()

    assert_two_derivatives(spread, np.array([0.7, 1.3, 0.9]))


@pytest.mark.parametrize("kind", [spatial.KDTree, spatial.cKDTree])
def test_a_tree_selects_neighbours_and_keeps_its_points(kind):
    kept = {}

    def energy(x):
        tree = kept["tree"] = copy.deepcopy(kind(x))
        i, j = tree.query_pairs(0.9 + x[0, 0] / 100, output_type="ndarray").T
        close = tree.query_ball_point(x[1], 0.9) + kind(POINTS).query_ball_tree(tree, 0.5)[2]
        return (
            np.sum((tree.data[i] - x[j]) ** 4)
            + np.sum(x[close] ** 2) * tree.count_neighbors(tree, 0.8) * tree.query(x[0] + 0.1)[0]
            + tree.maxes[0]
        )

    assert_two_derivatives(energy, POINTS)
    ut.grad(energy)(POINTS)
    assert isinstance(kept["tree"], kind)
    distances, indices = kept["tree"].query(POINTS + 0.01)
    assert type(distances) is type(indices) is type(kept["tree"].data) is np.ndarray


@pytest.mark.parametrize("order", [1, -1])
def test_a_sparse_matrix_of_distances_whichever_tree_is_differentiated(order):
    def total(x):
        first, second = [spatial.KDTree(x), spatial.KDTree(POINTS + 0.1)][::order]
        return np.sum(first.sparse_distance_matrix(second, 0.9).tocsr() @ np.arange(4.0))

    assert_two_derivatives(total, POINTS)


TURN = Rotation.from_rotvec([[0.3, -1.0, 0.5], [1.0, 0.2, 0.1]])


@in_python
@pytest.mark.parametrize(
    "function",
    [
        lambda v: Rotation.from_rotvec(v).as_quat() * [1, 2, 3, 4],
        lambda v: Rotation.from_mrp(v).as_rotvec(),
        lambda v: Rotation.from_matrix(np.eye(3) + np.outer(v, [1, 2, 3])).as_quat(),
        lambda v: (TURN[0] ** v[0]).as_matrix(),
        lambda v: transform.RigidTransform.from_exp_coords(np.r_[v, v + 1]).apply(POINTS),
    ],
    ids=["from_rotvec", "as_rotvec", "from_matrix", "power", "rigid"],
)
def test_rotations_at_the_identity(function):
    assert_two_derivatives(lambda v: np.sum(np.exp(function(v))), np.zeros(3))


@in_python
def test_a_half_turn_has_scipys_angle():
    def yaw(q):
        return Rotation.from_quat(q).as_euler("zyx")[0]

    half = np.array([0.0, 0, 1, 0])
    value, gradient = ut.value_and_grad(yaw)(half)
    assert_allclose([value, *gradient], [yaw(half), 0, 0, 0, -2], atol=1e-15)
