"""The sRGB transfer function, against OpenCV and its own derivative."""

import cv2
import numpy as np
import pytest

from tickcam.geometry.color import linear_to_srgb, linear_to_srgb_slope, srgb_to_linear

LEVELS = np.arange(256) / 255


def test_decoding_agrees_with_opencv():
    def lightness(grays, conversion):
        return cv2.cvtColor(np.float32(grays).repeat(3).reshape(1, -1, 3), conversion)[0, :, 0]

    # CIE Luv's lightness, from 0 to 100, is a function of linear light. Only the first conversion decodes.
    expected = lightness(LEVELS, cv2.COLOR_RGB2Luv)
    np.testing.assert_allclose(lightness(srgb_to_linear(LEVELS), cv2.COLOR_LRGB2Luv), expected, atol=0.01)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_encoding_inverts_decoding_and_keeps_the_type(dtype):
    encoded = linear_to_srgb(srgb_to_linear(LEVELS.astype(dtype)))
    assert encoded.dtype == dtype
    np.testing.assert_allclose(encoded, LEVELS, atol=1e-6)


@pytest.mark.filterwarnings("error")
def test_the_slope_matches_a_finite_difference_also_outside_0_to_1():
    linear = np.array([-0.2, 0, 0.002, 0.004, 0.18, 1, 1.5])
    step = 1e-7
    difference = (linear_to_srgb(linear + step) - linear_to_srgb(linear - step)) / (2 * step)
    np.testing.assert_allclose(linear_to_srgb_slope(linear), difference, rtol=1e-6)
