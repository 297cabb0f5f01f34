"""The min/max map against SciPy's filters."""

import numpy as np
import pytest
from scipy import ndimage

from tickcam.render.lighting.shadow_filter import WINDOW, min_max_map


@pytest.mark.parametrize("shape", [(1, 24), (37, 61), (64, 96), (70, 133)])
def test_a_cell_bounds_every_window_around_its_texels_and_little_more(shape):
    depth = np.random.default_rng(0).uniform(1, 2, shape).astype(np.float32)
    rows, columns = (np.arange(size) // 4 for size in shape)
    cells = (rows[-1] + 1, columns[-1] + 1)
    planes = min_max_map(depth)[: 2 * np.prod(cells)].reshape(2, *cells)
    for plane, sign in zip(planes, (1, -1), strict=True):
        bounds = plane[rows[:, None], columns]
        exact, wider = (
            ndimage.minimum_filter(sign * depth, side, mode="constant", cval=sign * np.inf)
            for side in (WINDOW + 1, WINDOW + 13)
        )
        assert (wider <= bounds).all()
        assert (bounds <= exact).all()
