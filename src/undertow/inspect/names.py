"""A primitive by the name that the user would know. Most are named after their function, and need no entry."""

from undertow.ir import Node

_NAMES = {
    "banded_eigenpairs": "eig_banded",
    "banded_ties": "the check for equal eigenvalues",
    "betainc_inverse": "betaincinv",
    "bitcast": "view",
    "cofactors": "the gradient of det",
    "completed": "a full qr or svd",
    "convert": "astype",
    "eigenvector_signs": "eigh",
    "fade": "multiply",
    "gammainc_inverse": "gammaincinv",
    "gather": "indexing",
    "hurwitz_zeta": "zeta",
    "image_correlate": "an ndimage filter",
    "inverse": "inv",
    "judge_gaps": "the check for equal eigenvalues",
    "least_squares": "lstsq",
    "left_vector_signs": "svd",
    "lfilter_from_state": "lfilter",
    "polygamma_rise": "polygamma",
    "polynomial_root": "the root of a polynomial",
    "product_of_others": "the gradient of prod",
    "pseudo_inverse": "pinv",
    "recurrence": "the gradient of cumprod",
    "riccati": "solving a Riccati equation",
    "scale": "multiply",
    "scatter_add": "add.at",
    "scatter_max": "maximum.at",
    "scatter_min": "minimum.at",
    "sparing_matmul": "matmul",
    "stdtr_inverse": "stdtrit",
    "sylvester": "solve_sylvester",
    **dict.fromkeys(("image_overlaps", "image_spread"), "the gradient of an ndimage filter"),
    **dict.fromkeys(("looped", "looped_constant"), "a function that vmap calls for each example"),
    **dict.fromkeys(("scatter", "update", "update_add"), "assignment"),
}


def public_name(node: Node) -> str:
    name = node.primitive.name
    return node.params["family"] if name == "trigonometric" else _NAMES.get(name, name)
