"""A layer takes the `state_dict` of its namesake in PyTorch, and then gives the same outputs."""

import numpy as np
import pytest
import torch

from undertow import nn

RECURRENT = {"num_layers": 2, "bidirectional": True}


@pytest.mark.parametrize(
    ("name", "arguments", "keywords", "shape"),
    [
        ("LSTM", (4, 3), RECURRENT, (5, 2, 4)),
        ("LSTM", (4, 3), {"bias": False, "batch_first": True}, (5, 4)),
        ("GRU", (4, 3), RECURRENT | {"batch_first": True}, (2, 70, 4)),
        ("MultiheadAttention", (6, 2), {}, (5, 2, 6)),
        ("MultiheadAttention", (6, 3), {"batch_first": True, "bias": False}, (2, 5, 6)),
        ("Conv1d", (4, 2, 3), {"padding": "same", "dilation": 2}, (4, 9)),
        ("Conv2d", (4, 8, (3, 2), (2, 1), (1, 2), (1, 2), 4), {}, (2, 4, 9, 8)),
        ("Conv3d", (2, 3, 2, 2, 1), {}, (2, 2, 4, 5, 3)),
    ],
)
def test_a_layer(name, arguments, keywords, shape):
    torch.manual_seed(0)
    theirs, x = getattr(torch.nn, name)(*arguments, **keywords), torch.randn(shape)
    ours = getattr(nn, name)(*arguments, **keywords, rng=nn.Generator(0))
    ours.load_state_dict({key: value.numpy() for key, value in theirs.state_dict().items()})
    with torch.no_grad():
        expected = theirs(x, x, x)[0] if name == "MultiheadAttention" else theirs(x)
    leaves = torch.utils._pytree.tree_leaves
    for result, wanted in zip(leaves(ours(x.numpy())), leaves(expected), strict=True):
        np.testing.assert_allclose(np.asarray(result), wanted.numpy(), atol=1e-5, strict=True)
