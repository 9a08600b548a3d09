"""scipy.spatial. tests/scipy has its awkward points."""

import numpy as np
import scipy
from scipy import spatial
from scipy.spatial import distance
from scipy.spatial.transform import Rotation

from operations.merging import merged
from operations.programs import program
from operations.table import call, integers, positives, reals

WEIGHTED = "euclidean", "sqeuclid", "cityblock", "chebyshev", "cosine", "correlation", "canberra", "braycurtis"
TREE = spatial.cKDTree(reals(6, 2))


def weighted(a, b, w):
    return [distance.cdist(a, b, metric, w=w) for metric in WEIGHTED], distance.cdist(a, b, "minkowski", p=1.5, w=w)


def condensed(x):
    return [distance.pdist(x, metric) for metric in ("seuclidean", "mahalanobis", "jensenshannon", "correlation")]


def rotated(rotvec, angles, points):
    turned = Rotation.from_rotvec(rotvec) * Rotation.from_euler("zyx", angles).inv()
    return turned.apply(points), turned.as_rotvec(), turned.as_euler("ZXZ")


ROWS = [
    merged(
        "distances",
        program(
            "cdist",
            distance.cdist,
            *(call(reals(3, 2), reals(4, 2)), call(reals(2, 2, dtype=np.float32), integers(1, 2))),
            *(call(reals(0, 2), reals(2, 2)), call(reals(2, 2), reals(2, 3)), call(reals(2), reals(2))),
        ),
        program("weighted", weighted, call(reals(2, 3), reals(2, 3), positives(3))),
        program("negative", lambda x, w: distance.pdist(x, w=w), call(reals(2, 2), -positives(2))),
        program("pdist", condensed, positives(6, 3)),
        program("distance_matrix", spatial.distance_matrix, call(reals(2, 2), reals(3, 2), 3)),
        program(
            "squareform", distance.squareform, reals(3), reals(0), reals(2), reals(2, 2), call(reals(3, 3), "no", False)
        ),
    ),
    merged(
        "trees",
        program("query", lambda x, k: TREE.query(x, k), call(reals(3, 2), 2), call(reals(2), [2, 7])),
        program(
            "periodic",
            lambda data, box, x: spatial.KDTree(data, boxsize=box).query(x, p=1),
            call(positives(4, 2), positives(2) + 2.5, reals(3, 2)),
        ),
    ),
]
if scipy.__version__.split(".")[:2] >= ["1", "17"]:
    ROWS.append(program("rotation", rotated, call(reals(3), reals(3), reals(2, 3))))
