"""Workers are admitted by their declared versions, so samples must not change while those stay the same."""

import pytest

from tests.support import golden
from tickcam.render import noise
from tickcam.render.lighting import ambient


@pytest.mark.parametrize("mesh", golden.MESH_BACKENDS)
def test_samples_change_only_with_a_declared_version(mesh):
    if mesh == "pyrender":
        pytest.importorskip("pyrender")
    found = golden.render(mesh)
    stored = golden.stored(mesh)
    assert found["versions"] == stored["versions"], "Store new samples: python -m tests.support.golden"
    assert not golden.differences(found, stored), "Raise RENDERER_VERSION, or the back end's `version`."


@pytest.mark.parametrize(("module", "constant"), [(ambient, "_GAIN"), (noise, "EDGE_JUMP")])
def test_a_small_change_is_noticed_on_any_platform(module, constant, monkeypatch):
    monkeypatch.setattr(module, constant, getattr(module, constant) * 1.05)
    assert golden.differences(golden.render("cpu") | {"platform": "another"}, golden.stored("cpu"))
