"""One huge row must not cost the other rows their precision."""

import numpy as np
import pytest

import vqkit


@pytest.mark.parametrize("fill", [1e20, 1e30])
def test_a_fill_value_takes_one_center_and_no_more(fill):
    points = np.random.default_rng(0).normal(size=(3000, 8)).astype("f4")
    clean = vqkit.cluster(points, 9).distortion
    points[5] = fill
    assert vqkit.cluster(points, 10).distortion < 1.02 * clean
