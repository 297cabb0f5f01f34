"""The limits of blending in Q15 fixed point."""

import numpy as np
import pytest

from tests.support import splat_twin
from tests.support.sims import process
from tests.support.splat_scenes import joined, plain_cloud
from tests.support.worlds import empty_layer, posed_clouds
from tickcam.render.splat.cpu import CpuSplats

PRODUCTS = """
import numba, numpy as np
from tickcam.render.kernels import q15

@numba.njit
def multiply(x, y):
    for at in range(0, len(x), 16):
        q15.store(x, at, q15.multiply(q15.load(x, at), q15.load(y, at)))

x, y = np.random.default_rng(0).integers(-32768, 32768, (2, 16_000), np.int16)
x[:2], y[:2] = -32768, (-32768, 32767)
wanted = np.floor(x.astype(float) * y / 32768 + 0.5).astype(int).astype(np.int16)
multiply(x, y)
print((x == wanted).all(), "pmul.hr" in multiply.inspect_llvm(multiply.signatures[0]))
"""


def with_twin(*clouds, side=32, focal=40.0):
    posed = posed_clouds(*clouds)
    view = posed.view((2, 0, 0), (0, 0, 0), width=side, height=side, focal=focal)
    ours = CpuSplats().load(posed.world, posed.assets).draw([view], [empty_layer(view)])[0]
    return ours, splat_twin.draw(posed.world, posed.assets, view, empty_layer(view))


def levels_off(ours, twin):
    return np.abs(ours.rgb.astype(int) - twin.rgb).max()


def test_a_processor_with_no_avx2_multiplies_alike():
    with process("-c", PRODUCTS, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="") as child:
        assert child.communicate(timeout=120)[0] == "True False\n"


def test_a_thousand_faint_layers_add_up():
    means = np.linspace((-0.2, 0, 0), (0.2, 0, 0), 1000)
    ours, twin = with_twin(plain_cloud(means, 50.0, opacity=0.0045, color=(0.1, 0.55, 0.9)))
    assert levels_off(ours, twin) <= 1 and ours.rgb[16, 16, 2] > 220


@pytest.mark.parametrize("color", [(1.9, 0.2, 0), (2.5, 1, 0.3), (30, 6, 0), (1e5, 0, 3)])
def test_a_faint_gaussian_may_be_far_brighter_than_white(color):
    veil = plain_cloud([(0.5, 0, 0)], 5, 0.03, color)
    wall = plain_cloud([(0, 0, 0)], 5, 0.9, (0.1, 0.1, 0.1))
    ours, twin = with_twin(joined(veil, wall))
    np.testing.assert_allclose(ours.rgb, twin.rgb, rtol=0.012, atol=0.6)  # A small alpha is within 1.2%.
    assert ours.rgb[16, 16, 0] > 35


@pytest.mark.parametrize("degrees", range(0, 180, 15))
@pytest.mark.parametrize(("focal", "thickness_px"), [(160.0, 0.3), (1500.0, 0)])
def test_a_needle_does_not_wrap_around_in_the_corners_of_its_blocks(degrees, focal, thickness_px):
    half = np.radians(degrees) / 2
    scales = (0, 2 * thickness_px / focal, 200 / focal)
    needle = plain_cloud(
        [(0, 0.52 / focal, 0.8 / focal)], scales, quat_wxyz=(np.cos(half), np.sin(half), 0, 0)
    )
    ours, twin = with_twin(needle, side=96, focal=focal)
    assert levels_off(ours, twin) <= 1 and ours.rgb.max() > 150


def test_a_surface_is_found_in_a_tile_list_too_long_for_int16():
    means = np.random.default_rng(0).uniform((0.5, 0.008, 0.008), (0.6, 0.0107, 0.0107), (70_000, 3))
    posed = posed_clouds(plain_cloud(means, 0, 0.005), plain_cloud([(0, 0, 0)], (0, 5, 5)))
    view = posed.view((2, 0, 0), (0, 0, 0), width=32, height=32, focal=1500.0)
    ours = CpuSplats().load(posed.world, posed.assets).draw([view], [empty_layer(view)])[0]
    is_dust = ours.objects == posed.world.splats[0].object
    assert 4 < is_dust.sum() < 50 and (np.abs(ours.depth[is_dust] - 1.45) <= 0.051).all()
    np.testing.assert_allclose(ours.depth[~is_dust], 2, rtol=1e-5)
