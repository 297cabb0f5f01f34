"""Each claim about lights, textures, harmonics and whole frames fails on a fault that is planted for it."""

import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest
from msgspec.structs import replace

from tests.support.backends import shared_backend
from tickcam.conformance import frames, harmonics, lights, textures
from tickcam.render import renderer
from tickcam.render.registry import Backends, choice_of
from tickcam.scene.arrays import pack
from tickcam.scene.assets import Assets
from tickcam.scene.world import assets_of

FRAME_CHECKS = frames.PIPELINE_CHECKS
CHECKS = (*lights.CHECKS, *textures.CHECKS, *harmonics.CHECKS, *FRAME_CHECKS)


class Altered:
    """A CPU back end that is given another world, other assets or other views than its caller meant."""

    version = "1"
    hardware = "altered"

    def __init__(self, role, light=None, material=None, array=None, view=None):
        self._wrapped = shared_backend(role, "cpu")
        self._changes = (
            light or (lambda _: {}),
            material or (lambda _: {}),
            array or {},
            view or (lambda _: {}),
        )

    def load(self, world, assets):
        change_light, change_material, change_array, change_view = self._changes
        world = replace(
            world,
            lights=tuple(replace(each, **change_light(each)) for each in world.lights),
            materials=tuple(replace(each, **change_material(each)) for each in world.materials),
        )
        if change_array:
            contents = {
                digest: pack({name: change_array.get(name, np.copy)(array) for name, array in arrays.items()})
                for digest in assets_of(world)
                for arrays in [assets.arrays(digest)]
            }
            assets = Assets(contents.__getitem__)
        scene = self._wrapped.load(world, assets)

        def draw(views, *behind):
            return scene.draw([dataclasses.replace(view, **change_view(view)) for view in views], *behind)

        return SimpleNamespace(draw=draw)


def mesh(**changes):
    return {"mesh": Altered("mesh", **changes)}


def splat(**changes):
    return {"splat": Altered("splat", **changes)}


def without_harmonic(index):
    return splat(array={"sh": lambda sh: sh * (np.arange(sh.shape[1]) != index)[:, None].astype(np.float32)})


def off_center(view):
    return {"cx": view.cx + 0.75}


def depth_maps_far_off(view):
    """Only a shadow map has no colour."""
    return {} if view.color else {"cx": view.cx + view.width / 4}


def flipped(pixels):
    return pixels[:, ::-1].copy()


def error_of(check, mesh=None, splat=None):
    mesh = mesh or shared_backend("mesh", "cpu")
    splat = splat or shared_backend("splat", "cpu")
    if check in FRAME_CHECKS:
        return check.measure(Backends(choice_of("mesh", mesh), choice_of("splat", splat)))
    return check.measure(splat if check in harmonics.CHECKS else mesh)


# By the first words of the claim that each must fail.
FAULTS = [
    ("Directional lights", lambda: mesh(material=lambda each: {"shininess": 2 * each.shininess})),
    ("Directional lights", lambda: mesh(material=lambda _: {"emission": 0.0})),
    ("Directional lights", lambda: mesh(light=lambda _: {"entity": 0})),
    ("Point lights", lambda: mesh(light=lambda _: {"attenuation": (1, 0, 0)})),
    ("Point lights", lambda: mesh(light=lambda _: {"cutoff_deg": 30.0})),
    ("Point lights", lambda: mesh(light=lambda _: {"exponent": 0.0})),
    ("A mesh is lit", lambda: mesh(light=lambda each: {"direction": each.direction[::-1]})),
    ("A mesh's texture", lambda: mesh(array={"pixels": flipped})),
    ("A mesh's texture", lambda: mesh(array={"uvs": lambda uvs: uvs + np.float32(0.5 / 4)})),
    ("A plane's texture", lambda: mesh(material=lambda each: {"texrepeat": each.texrepeat[::-1]})),
    ("A plane's texture", lambda: mesh(array={"pixels": lambda each: each[..., [2, 1, 0, 3]].copy()})),
    ("A cube texture", lambda: mesh(array={"pixels": lambda each: each[[0, 1, 3, 2, 4, 5]]})),
    *[("Colour follows", lambda index=index: without_harmonic(index)) for index in range(1, 16)],
    ("A shadow takes its lamp's", lambda: mesh(view=depth_maps_far_off)),
    ("A shadow takes its share", lambda: mesh(view=depth_maps_far_off)),
    ("A wall has its depth", lambda: mesh(view=off_center)),
    ("Geoms lie", lambda: mesh(view=off_center)),
    ("Gaussians lie", lambda: splat(view=off_center)),
    ("A frame with", lambda: mesh(view=depth_maps_far_off)),
    ("A frame with", lambda: mesh(material=lambda _: {"texture": None})),
    ("A frame with", lambda: splat(array={"sh": lambda sh: np.float32(0.8) * sh})),
]


def claim(first_words):
    (check,) = [each for each in CHECKS if each.description.startswith(first_words)]
    return check


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.description)
def test_each_claim_holds_without_a_fault_and_has_one_planted(check):
    assert error_of(check, **mesh(), **splat()) <= check.limit
    assert check in [claim(first_words) for first_words, _ in FAULTS]


@pytest.mark.parametrize(("first_words", "make_backend"), FAULTS)
def test_a_planted_fault_fails_its_claim(first_words, make_backend):
    check = claim(first_words)
    assert error_of(check, **make_backend()) > check.limit


def test_other_noise_fails_the_whole_frame(monkeypatch):
    add_noise = renderer.add_camera_noise
    seeds = iter([1, 2])
    monkeypatch.setattr(
        renderer, "add_camera_noise", lambda spec, arrays, _: add_noise(spec, arrays, next(seeds))
    )
    check = claim("A frame with")
    assert error_of(check) > check.limit
