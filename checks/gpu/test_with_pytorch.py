"""Exchange with PyTorch, which only a real GPU can run."""

import pytest
import torch
from numpy.testing import assert_array_equal

import undertow as ut
import undertow.numpy as xp


@pytest.mark.parametrize("has_own_stream", [False, True])
def test_dlpack_waits_for_the_producer(has_own_stream):
    with torch.cuda.stream(torch.cuda.Stream() if has_own_stream else None):
        theirs = (torch.ones(4096, 4096, device="cuda") @ torch.ones(4096, 4096, device="cuda")).T[::2]
        ours = xp.from_dlpack(theirs)
        theirs.zero_()
        back = torch.from_dlpack(ours @ ours.T / 4096**3)
        assert back.is_cuda and bool((back == 1).all())
    assert_array_equal(ours, 4096)


def test_dlpack_without_a_copy():
    x = ut.asarray([1.0, 2.0], device="cuda")
    first, second = (torch.from_dlpack(x, copy=False) for _ in range(2))
    assert first.data_ptr() == second.data_ptr() and first.tolist() == [1, 2]
