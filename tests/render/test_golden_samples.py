"""Workers are admitted by their declared versions, so samples must not change while those stay the same."""

import pytest

from tests.support import golden
from tickcam.render.lighting import ambient


@pytest.mark.parametrize("mesh", golden.MESH_BACKENDS)
def test_samples_change_only_with_a_declared_version(mesh):
    if mesh == "pyrender":
        pytest.importorskip("OpenGL")
    found = golden.render(mesh)
    stored = golden.stored(mesh)
    assert found["versions"] == stored["versions"], "Store new samples: python -m tests.support.golden"
    assert not golden.differences(found, stored), "Raise RENDERER_VERSION, or the back end's `version`."


def test_five_percent_more_ambient_light_is_noticed_on_any_platform(monkeypatch):
    monkeypatch.setattr(ambient, "_EXPOSURE", ambient._EXPOSURE * 1.05)
    assert golden.differences(golden.render("cpu") | {"platform": "another"}, golden.stored("cpu"))


def test_one_bit_is_noticed_on_the_platform_that_stored_the_samples():
    changed = golden.stored("cpu")
    changed["fisheye rgb"][30, 40, 0] ^= 1
    assert golden.differences(changed, golden.stored("cpu")) == ["fisheye rgb"]
