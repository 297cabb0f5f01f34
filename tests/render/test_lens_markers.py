"""Markers land where an independent projection puts them, through every lens and back end."""

import cv2
import numpy as np
import pytest

from tests.support.optics import centroid, gaussians, geoms, glowing_ball
from tests.support.projections import LENSES, project
from tickcam.calib.lenses import lens_of

REACH_PX = 34
CIRCLE = np.column_stack([np.cos(turns := np.linspace(0, 2 * np.pi, 256, endpoint=False)), np.sin(turns)])


def marker_rays(k):
    """Return rays over the image, out to its corners or rim, and the angle that 26 pixels take at each."""
    lens, rng, rays, angles = lens_of(k), np.random.default_rng(0), [], []
    for u in np.linspace(REACH_PX, k.width - 1 - REACH_PX, 5):
        for v in np.linspace(REACH_PX, k.height - 1 - REACH_PX, 3):
            pixel = np.array([u, v]) + rng.random(2)
            while np.isnan(lens.unproject(pixel + REACH_PX * CIRCLE)).any():
                pixel = 0.99 * pixel + 0.01 * np.array([k.cx, k.cy])
            rays.append(lens.unproject(pixel))
            angles.append(np.arccos(lens.unproject(pixel + 26 * CIRCLE) @ rays[-1]).min())
    return np.array(rays), np.array(angles)


def outline_centroid(k, ray, angle):
    """A lens bends a ball's outline, so the centre of its image is not the image of its centre."""
    across = np.linalg.svd(ray[None])[2][1:]
    outline = project(k, ray * np.cos(angle) + CIRCLE @ across * np.sin(angle))
    moments = cv2.moments(outline.astype(np.float32))
    return np.array([moments["m10"], moments["m01"]]) / moments["m00"]


def rms_error(rgb, expected):
    found = np.array([centroid(rgb, pixel, REACH_PX - 2) for pixel in expected])
    return np.sqrt(np.square(found - expected).sum(axis=1).mean())


@pytest.mark.parametrize("mesh", ["cpu"])
@pytest.mark.parametrize("name", LENSES)
def test_balls_land_within_a_tenth_of_a_pixel(name, mesh):
    k = LENSES[name]
    rays, angles = marker_rays(k)
    bench = geoms("".join(map(glowing_ball, 2 * rays, 2 * np.sin(angles))), mesh)
    expected = np.array([outline_centroid(k, *pair) for pair in zip(rays, angles, strict=True)])
    assert rms_error(bench.shoot(k)["rgb"], expected) < 0.1


@pytest.mark.parametrize("splat", ["cpu"])
@pytest.mark.parametrize("name", LENSES)
def test_gaussians_land_within_a_tenth_of_a_pixel(name, splat):
    k = LENSES[name]
    rays, angles = marker_rays(k)
    bench = gaussians(2 * rays, 2 * angles / 13, splat=splat)
    assert rms_error(bench.shoot(k)["rgb"], project(k, rays)) < 0.1
