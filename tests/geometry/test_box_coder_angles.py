import numpy as np
import pytest

from semageo.geometry.box_coder import decode_axis_angles


@pytest.mark.parametrize("quadrupled_magnitude", [0, 0.01, 1])
def test_axis_is_decoded_whatever_the_magnitude_of_the_quadrupled_outputs(quadrupled_magnitude):
    angles = np.random.default_rng(0).uniform(0.01, np.pi - 0.01, (200, 1))
    doubled, quadrupled = (np.hstack([np.cos(k * angles), np.sin(k * angles)]) for k in (2, 4))
    decoded = decode_axis_angles(0.7 * doubled, quadrupled_magnitude * quadrupled, np)
    np.testing.assert_allclose(decoded, angles, atol=1e-9)
