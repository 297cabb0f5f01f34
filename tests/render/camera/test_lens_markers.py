"""Markers land where an independent projection puts them, through every lens and back end."""

from importlib import import_module
from importlib.util import find_spec

import cv2
import numpy as np
import pytest

from tests.support.optics import centroid, gaussians, geoms, glowing_ball
from tests.support.projections import LENSES, project
from tickcam.calib.intrinsics import resized
from tickcam.calib.lens import lens_of

# Importing Triton crashes once Mesa has loaded its own LLVM, so it comes before any test opens OpenGL.
stand_in = import_module("tests.support.gsplat_stand_in") if find_spec("gsplat") else None

ONE_PER_MODEL = ("barrel", "rational", "fisheye", "double sphere", "mei")
CORNERS_AND_CENTER = [0, 2, 7, 12, 14]
REACH_PX = 34
ANGLES = np.linspace(0, 2 * np.pi, 256, endpoint=False)
CIRCLE = np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])


def marker_rays(k):
    """Return rays over the image, out to its corners or rim, and the angle that 26 pixels take at each."""
    lens = lens_of(k)
    rng = np.random.default_rng(0)
    rays = []
    angles = []
    for u in np.linspace(REACH_PX, k.width - 1 - REACH_PX, 5):
        for v in np.linspace(REACH_PX, k.height - 1 - REACH_PX, 3):
            pixel = np.array([u, v]) + rng.random(2)
            while np.isnan(lens.unproject(pixel + REACH_PX * CIRCLE)).any():
                pixel = 0.97 * pixel + 0.03 * np.array([k.cx, k.cy])
            rays.append(lens.unproject(pixel))
            angles.append(np.arccos(lens.unproject(pixel + 26 * CIRCLE) @ rays[-1]).min())
    return np.array(rays), np.array(angles)


def outline_centroid(k, ray, angle):
    """A lens bends a ball's outline, so the centre of its image is not the image of its centre."""
    across = np.linalg.svd(ray[None])[2][1:]
    outline = project(k, ray * np.cos(angle) + CIRCLE @ across * np.sin(angle))
    moments = cv2.moments(outline.astype(np.float32))
    return np.array([moments["m10"], moments["m01"]]) / moments["m00"]


def rms_error(rgb, expected, reach_px=REACH_PX - 2):
    found = np.array([centroid(rgb, pixel, reach_px) for pixel in expected])
    return np.sqrt(np.square(found - expected).sum(axis=1).mean())


@pytest.mark.parametrize(
    ("name", "mesh"), [*((name, "cpu") for name in LENSES), *((name, "pyrender") for name in ONE_PER_MODEL)]
)
def test_balls_land_within_a_tenth_of_a_pixel(name, mesh):
    k = LENSES[name]
    chosen = slice(None)
    if mesh == "pyrender":  # It may run in software, so the image is small.
        pytest.importorskip("OpenGL")
        k = resized(k, k.width // 2, k.height // 2)
        chosen = CORNERS_AND_CENTER
    rays, angles = (each[chosen] for each in marker_rays(k))
    fixture = geoms("".join(map(glowing_ball, 2 * rays, 2 * np.sin(angles))), mesh)
    expected = np.array([outline_centroid(k, *pair) for pair in zip(rays, angles, strict=True)])
    assert rms_error(fixture.capture(k)["rgb"], expected) < 0.1


@pytest.mark.parametrize("name", LENSES)
def test_gaussians_land_within_a_tenth_of_a_pixel(name):
    k = LENSES[name]
    rays, angles = marker_rays(k)
    fixture = gaussians(2 * rays, 2 * angles / 13)
    assert rms_error(fixture.capture(k)["rgb"], project(k, rays)) < 0.1


@pytest.mark.skipif(not stand_in, reason="needs the extra cuda")
@pytest.mark.parametrize("name", ONE_PER_MODEL)
def test_gsplats_gaussians_land_within_a_tenth_of_a_pixel(name):
    """Its kernels are interpreted here, so the image is small."""
    k = resized(LENSES[name], LENSES[name].width // 8, LENSES[name].height // 8)
    rays, angles = (each[CORNERS_AND_CENTER] for each in marker_rays(LENSES[name]))
    with stand_in.stood_in():
        rgb = gaussians(2 * rays, 2 * angles / 5, splat="gsplat").capture(k)["rgb"]
    assert rms_error(rgb, project(k, rays), 6) < 0.1
