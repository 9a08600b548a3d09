import numpy as np

import topology
import undertow as ut


def test_a_rigid_motion_strains_no_element():
    x, y = topology.CORNERS.T
    motion = np.column_stack([1 - y, 2 + x]).ravel()
    np.testing.assert_allclose(topology.element_stiffness() @ motion, 0, atol=1e-14)


def test_the_beam_gets_stiffer_with_the_same_material():
    beam = topology.Beam(12, 4, radius=1.5)
    with ut.config(compile="off"):
        ut.check_grads(beam.compliance, (np.linspace(0.4, 0.6, 48),))
        design, history = topology.optimise(beam, 0.5, steps=10)
    assert (np.diff(history) < 0).all() and history[-1] < 0.7 * history[0]
    np.testing.assert_allclose(beam.volume(design), 0.5, rtol=1e-3)
