"""Checks the slow twin against gsplat's own functions."""

import numpy as np
import pytest

from tests.support import splat_twin
from tests.support.splat_scenes import random_cloud
from tests.support.worlds import posed_clouds


@pytest.mark.parametrize("degree", range(4))
def test_projection_and_harmonics_agree_with_gsplat(degree):
    torch = pytest.importorskip("torch")
    gsplat = pytest.importorskip("gsplat.cuda._torch_impl")
    posed = posed_clouds(random_cloud(degree, 2000, degree))
    eye = (0.7, -0.4, 0.2)  # Inside the cloud, so that many centres lie past the Jacobian's limits.
    view = posed.view(eye, (0, 0, 0), width=320, height=200, fx=250.0, fy=310.0, cx=120.3, cy=111.0)
    splat = posed.world.splats[0]
    arrays = posed.assets.arrays(splat.asset)
    ours = splat_twin.project(arrays, splat, view)

    cloud = {name: torch.tensor(array[ours.index].astype(float)) for name, array in arrays.items()}
    covariances, _ = gsplat._quat_scale_to_covar_preci(
        cloud["quats_wxyz"], cloud["scales"], compute_preci=False
    )
    K = np.array([[view.fx, 0, view.cx + 0.5], [0, view.fy, view.cy + 0.5], [0, 0, 1]])
    cameras = torch.tensor(np.linalg.inv(view.T_world_camera))[None], torch.tensor(K)[None]
    theirs = gsplat._fully_fused_projection(
        cloud["means"], covariances, *cameras, 320, 200, calc_compensations=True
    )
    radii, pixels, depths, conics, compensations = (each[0].numpy() for each in theirs)
    colors = gsplat._spherical_harmonics(degree, cloud["means"] - torch.tensor(np.array(eye)), cloud["sh"])

    seen = radii[:, 0] > 0
    assert 200 < seen.sum() < len(seen) - 200
    np.testing.assert_array_equal(ours.radii[seen], radii[seen])
    np.testing.assert_allclose(ours.pixels + 0.5, pixels, atol=1e-8)
    np.testing.assert_allclose(ours.depths, depths, atol=1e-12)
    np.testing.assert_allclose(ours.conics, conics, rtol=1e-7)
    np.testing.assert_allclose(ours.compensations**2, compensations**2, atol=1e-10)
    np.testing.assert_allclose(ours.colors, np.maximum(colors.numpy() + 0.5, 0), atol=1e-9)
