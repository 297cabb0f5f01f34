"""Resets and edits: nothing old is delivered, everything new is seen, and only what changed is fetched."""

import mujoco
import numpy as np
import pytest
from msgspec.structs import replace

import tickcam
from tests.support.cards import write_card
from tests.support.packages import copy_sample
from tests.support.sims import CART, camera, fingerprint, lidar, load, pinhole, rig, run
from tickcam.errors import InputError
from tickcam.pool.client import RenderClient
from tickcam.runtime import episode

WALL = (8, 24)  # A pixel that shows the wall.


def test_the_first_image_after_a_reset_is_that_of_a_fresh_process(pool):
    both = rig(front=camera(latency_s=0.05), top=lidar(latency_s=0.05))
    model, data = load()
    with tickcam.attach(model, data, both, workers=pool) as sensors:
        sensors.reset(seed=1)
        run(model, data, sensors, 110)
        mujoco.mj_resetData(model, data)
        data.qpos[:] = 1, 2
        again = sensors.reset(seed=1)
        later = run(model, data, sensors, 45)
    model, data = load()
    data.qpos[:] = 1, 2
    with tickcam.attach(model, data, both) as sensors:
        fresh = sensors.reset(seed=1)
    for name in fresh:
        assert fingerprint(again[name])[1] == fingerprint(fresh[name])[1]
        assert (again[name].stamp.episode, fresh[name].stamp.episode) == (1, 0)
    assert [(sample.stamp.episode, sample.stamp.tick) for _, _, sample in later] == [(1, 17)]


def test_time_going_backwards_starts_an_episode(pool):
    model, data = load()
    with tickcam.attach(model, data, rig(), workers=pool) as sensors:
        run(model, data, sensors, 40)
        data.time = 0.01
        data.qpos[0] = 1.0
        frame = sensors.tick()["front"]
        assert (frame.stamp.episode, frame.stamp.tick, frame.stamp.sequence) == (1, 0, 0)
        assert frame.depth[WALL] == pytest.approx(2.9)
        assert [f.stamp.tick for _, _, f in run(model, data, sensors, 20)] == [17]


def test_a_reset_need_not_rewind_the_clock(pool):
    model, data = load()
    mujoco.mj_step(model, data, 123)
    with tickcam.attach(model, data, rig(), workers=pool) as sensors:
        mujoco.mj_step(model, data, 5)
        sensors.reset()
        assert [f.stamp.time_ns for _, _, f in run(model, data, sensors, 20)] == [34_000_000]


def test_seeds_follow_gymnasium(monkeypatch):
    seeds = []
    make = episode.Capture
    monkeypatch.setattr(episode, "Capture", lambda **fields: seeds.append(fields["seed"]) or make(**fields))
    with tickcam.attach(*load(), rig(left=camera(), right=camera()), workers=0) as sensors:
        seeds.clear()
        for seed in (5, None, 5, None, 6):
            sensors.reset(seed=seed)
    assert seeds[:4] == seeds[4:8] and len(set(seeds)) == 6


def test_edits_to_the_model_show_after_a_refresh(pool):
    model, data = load(qvel=(0, 0))
    with tickcam.attach(model, data, rig(), workers=pool) as sensors:
        before = sensors.reset()["front"]
        model.geom("wall").size[0] = 0.6
        model.geom("wall").rgba[:3] = (0.1, 0.1, 0.9)
        sensors.refresh()
        edited = sensors.capture()["front"]
        model.light_active[model.light("sun").id] = False
        darker = sensors.reset()["front"]
    assert (before.depth[WALL], edited.depth[WALL]) == pytest.approx((3.9, 3.4))
    assert (before.rgb[WALL].argmax(), edited.rgb[WALL].argmax()) == (0, 2)
    assert darker.rgb[WALL][2] < edited.rgb[WALL][2] - 20


def test_a_camera_of_the_model_moves_when_the_model_is_edited(pool):
    model, data = load(CART.replace("<site", '<camera name="eye" xyaxes="0 -1 0 0 0 1"/><site'), (0, 0))
    with tickcam.attach(
        model, data, rig(eye=tickcam.Camera(mjcf="eye", size=(32, 24))), workers=pool
    ) as sensors:
        assert sensors.reset()["eye"].depth[WALL] == pytest.approx(4)
        model.camera("eye").pos[0] = 0.5
        sensors.refresh()
        assert run(model, data, sensors, 17)[0][2].depth[WALL] == pytest.approx(3.5)


def test_samples_in_flight_arrive_as_they_were_captured(pool):
    model, data = load(qvel=(0, 0))
    late = camera(latency_s=0.05)
    with tickcam.attach(model, data, rig(front=late), workers=pool) as sensors:
        sensors.reset()
        run(model, data, sensors, 20)
        sensors.refresh(
            rig=rig(front=replace(late, pos=(1.1, 0, 0), intrinsics=pinhole(64, 48)), new=camera())
        )
        returned = [
            (name, f.stamp.tick, f.depth.shape, f.depth[8, -8])
            for _, name, f in run(model, data, sensors, 40)
        ]
    assert returned == [
        ("new", 34, (24, 32), pytest.approx(3.9)),
        ("front", 17, (24, 32), pytest.approx(3.9)),
        ("new", 50, (24, 32), pytest.approx(3.9)),
        ("front", 34, (48, 64), pytest.approx(2.9)),
    ]


def test_a_recompiled_model_carries_on_mid_sweep(pool):
    spec = mujoco.MjSpec.from_string(CART)
    model = spec.compile()
    data = mujoco.MjData(model)
    data.qvel[0] = 5
    with tickcam.attach(model, data, rig(top=lidar()), workers=pool, truth=True) as sensors:
        sensors.reset()
        run(model, data, sensors, 30)
        crate = spec.body("cart").parent.add_body(name="crate", pos=(0, -2, 1))
        crate.add_freejoint()
        crate.add_geom(size=(0.3, 0, 0), contype=0, conaffinity=0)
        model, data = spec.recompile(model, data)
        sensors.refresh(model=model, data=data)
        ((_, _, scan),) = run(model, data, sensors, 20)
    assert (scan.stamp.episode, scan.stamp.tick) == (0, 50)
    assert (scan.truth.labels == model.body("crate").id).sum() > 100
    wall = scan.truth.objects == model.geom("wall").id
    np.testing.assert_allclose(scan.points[wall, 0], 4 - 5 * scan.time_s[wall], atol=1e-4)


def test_a_refresh_that_fails_changes_nothing(pool):
    model, data = load()
    with tickcam.attach(model, data, rig(), workers=pool) as sensors:
        sensors.reset()
        with pytest.raises(InputError, match="'kart'"):
            sensors.refresh(rig=rig(front=camera(body="kart")))
        with pytest.raises(InputError, match="its data too"):
            sensors.refresh(model=load()[0])
        with pytest.raises(tickcam.TickcamError, match=r"nowhere\.ply"):
            sensors.reset(scene="nowhere.ply")
        assert [(f.stamp.episode, f.stamp.tick) for _, _, f in run(model, data, sensors, 20)] == [(0, 17)]


@pytest.mark.parametrize("scene", ["scene", "scene/card.ply", "~card.ply"])
def test_a_scene_is_found_again_from_another_working_directory(pool, tmp_path, monkeypatch, scene):
    folder = copy_sample(tmp_path)
    write_card(tmp_path / "~card.ply", (1, 0, 0))
    monkeypatch.chdir(tmp_path)
    backwards = rig(front=camera(pos=(3.5, 0, 0), look_at=(0, 0, -1)))
    with tickcam.attach(*load(), backwards, scene=scene, workers=pool) as sensors:
        before = sensors.reset()["front"]
        monkeypatch.chdir(folder)
        np.testing.assert_array_equal(sensors.reset()["front"].rgb, before.rgb)


def test_randomising_at_each_reset_fetches_only_what_is_new(tmp_path, monkeypatch):
    fetched = []
    serve = RenderClient._on_query
    monkeypatch.setattr(
        RenderClient, "_on_query", lambda self, key: fetched.append(key.split("/")[1]) or serve(self, key)
    )
    assets = '<asset><mesh name="gem" vertex="0 0 0 1 0 0 0 1 0 0 0 1"/></asset>'
    assets += '<worldbody><geom type="mesh" mesh="gem" pos="-5 0 0"/>'
    model, data = load(CART.replace("<worldbody>", assets))
    red = write_card(tmp_path / "red.ply", (1, 0, 0))
    blue = write_card(tmp_path / "blue.ply", (0, 0, 1))

    def scene(path, x, tint=None):
        return tickcam.Scene(splats=[tickcam.Splat(path, pos=(x, 0, 1), tint=tint)])

    with tickcam.attach(
        model, data, rig(front=camera(), top=lidar()), scene=scene(red, 2), workers=0
    ) as sensors:
        assert fetched.count("manifest") == 1
        fetched.clear()
        model.geom("wall").rgba[1] = 0.7
        frame = sensors.reset(scene=scene(red, 1.6, tint=(0.5, 1, 1)))["front"]
        assert fetched == ["manifest"]
        assert (
            frame.depth[12, 16] == pytest.approx(1.5, abs=1e-3) and abs(int(frame.rgb[12, 16, 0]) - 128) < 3
        )
        assert sensors.reset(scene=scene(blue, 2))["front"].rgb[12, 16].argmax() == 2
        fetched.clear()
        assert sensors.reset(scene=scene(red, 1))["front"].rgb[12, 16].argmax() == 0
        assert fetched == ["manifest"]
        write_card(red, (0, 1, 0))
        assert sensors.reset()["front"].rgb[12, 16].argmax() == 1
