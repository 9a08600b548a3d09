import subprocess
import sys

import numpy as np
import pytest

import undertow as ut

SCRIPT = """
import sys
import numpy as np, undertow as ut
assert not any(name.startswith(("cupy", "undertow.backends.cuda.")) for name in sys.modules)
sys.modules["cupy"] = None
x = ut.asarray([1.0, 2.0])
for ask in (
    lambda: ut.asarray([1.0], device="cuda"),
    lambda: x.to_device("cuda"),
    lambda: ut.numpy.zeros(2, device="cuda"),
    lambda: ut.config(device="cuda").__enter__(),
):
    try:
        ask()
    except ut.DeviceError as error:
        print(error)
print(ut.grad(lambda x: np.sum(x * x))(x), ut.numpy.ones(2).device)
"""


def test_without_cupy_asking_for_the_gpu_says_what_to_install_and_changes_nothing():
    *errors, last = subprocess.check_output([sys.executable, "-c", SCRIPT], text=True, timeout=120).splitlines()
    assert len(errors) == 4 and all("pip install 'undertow[cuda]'" in error for error in errors)
    assert last == "[2. 4.] cpu"


@pytest.mark.parametrize("device", ["gpu", "cuda:0", 0, np.zeros(2)])
def test_an_unknown_device_is_refused(device):
    with pytest.raises(ValueError, match="Expected the device 'cpu' or 'cuda'"):
        ut.asarray([1.0], device=device)
