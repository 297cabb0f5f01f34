"""`Scene.ambient_gain` reaches every way of rendering."""

import mujoco
import numpy as np
import pytest

import tickcam
from tests.support import sims
from tests.support.lighting import room
from tests.support.splat_files import plain_ply
from tickcam.errors import InputError, ProtocolError
from tickcam.scene.world import World
from tickcam.sync import messages

BALL = """<mujoco><option gravity="0 0 0"/><visual><headlight diffuse="0 0 0" specular="0 0 0"/></visual>
<worldbody><body name="ball" pos=".8 0 0"><freejoint/><geom size=".2" rgba="1 1 1 1"/></body></worldbody>
</mujoco>"""
RIG = sims.rig(eye=sims.camera(body=None))
WALL = 0.4


@pytest.fixture(scope="module")
def splats(tmp_path_factory):
    path = tmp_path_factory.mktemp("room") / "room.ply"
    path.write_bytes(plain_ply(room((WALL,) * 3)))
    return [tickcam.Splat(path)]


def assert_has_gain(rgb, gain):
    np.testing.assert_allclose(rgb[11:13, 15:17].mean() / 255, 1.25 * WALL * gain, atol=0.01)
    np.testing.assert_allclose(rgb[0, 0] / 255, WALL, atol=0.01)


def test_a_worker_takes_it_at_attach_and_at_a_reset(pool, splats):
    model = mujoco.MjModel.from_xml_string(BALL)
    scene = tickcam.Scene(splats=splats, ambient_gain=np.float32(0.5))
    with tickcam.attach(model, mujoco.MjData(model), RIG, scene=scene, workers=pool) as sensors:
        assert_has_gain(sensors.reset()["eye"].rgb, 0.5)
        assert_has_gain(sensors.reset(scene=tickcam.Scene(splats=splats))["eye"].rgb, 1)


def test_a_batch_and_a_session_take_it(splats):
    model = mujoco.MjModel.from_xml_string(BALL)
    scene = tickcam.Scene(splats=splats, ambient_gain=1.5)
    with tickcam.Batch(model, RIG, scene=scene, workers=0) as batch:
        assert_has_gain(batch.render(np.tile(model.qpos0, (2, 1)))["eye"].rgb[1], 1.5)
    with tickcam.SimSession.load(mujoco.MjSpec.from_string(BALL), RIG, scene=scene, workers=0) as session:
        assert_has_gain(session.reset()["eye"].rgb, 1.5)
        assert_has_gain(session.reset(scene=tickcam.Scene(splats=splats, ambient_gain=0))["eye"].rgb, 0)


def test_a_replay_has_the_recorded_gain_or_that_of_its_own_scene(tmp_path, splats):
    pytest.importorskip("rosbags")
    pytest.importorskip("mcap_ros2")
    from tests.support.recordings import record
    from tickcam.recording.reader import Recording
    from tickcam.replay.rerender import open_render_client, rerender
    from tickcam.replay.state_replay import replay_states

    scene = tickcam.Scene(splats=splats, ambient_gain=0.5)
    record(tmp_path / "run.mcap", lambda session: session.reset(0), RIG, xml=BALL, scene=scene)
    with Recording(tmp_path / "run.mcap") as file, open_render_client(0, "auto", "auto") as client:
        assert_has_gain(list(rerender(file, client))[-1].sample.rgb, 0.5)
        assert_has_gain(list(replay_states(file, client))[-1][1].rgb, 0.5)
        brighter = tickcam.Scene(splats=splats, ambient_gain=1.5)
        assert_has_gain(list(replay_states(file, client, scene=brighter))[-1][1].rgb, 1.5)


@pytest.mark.parametrize("gain", [-0.1, 101, float("nan"), float("inf"), "1", None, True, (1, 1, 1)])
def test_a_bad_gain_is_refused_by_name(gain):
    with pytest.raises(InputError, match=r"Scene: ambient_gain must be (from 0 to 100|a finite number), not"):
        tickcam.Scene(ambient_gain=gain)


def test_a_worker_refuses_a_bad_gain():
    manifest = messages.make_manifest(World(ambient_gain=float("nan")), (), timestep_s=0.002, run_id="run")
    with pytest.raises(ProtocolError, match="ambient_gain"):
        messages.decode(messages.encode(manifest), messages.WorldManifest)
