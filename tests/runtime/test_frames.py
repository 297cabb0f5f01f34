"""Sensors that are due together share one frame where they can, and get the bytes that each would alone."""

import pytest

import tickcam
from tests.support.sims import CART, camera, fingerprint, lidar, load, rig, run
from tickcam.pool.client import RenderClient

SENSORS = {"still": camera(rate_hz=10), "rolling": camera(rate_hz=10, readout_s=0.02), "top": lidar()}


@pytest.fixture
def frames(monkeypatch):
    """The frames that the engine gives to its render client."""
    prepared = []
    prepare = RenderClient.prepare

    def recording_prepare(self, frame, scene):
        prepared.append(frame)
        return prepare(self, frame, scene)

    monkeypatch.setattr(RenderClient, "prepare", recording_prepare)
    return prepared


def fingerprints_at_tick_50(pool, sensors, xml=CART, cart_x=None):
    """`cart_x` has a position to set the cart to, by tick."""
    model, data = load(xml)
    with tickcam.attach(model, data, rig(**sensors), workers=pool, truth=True) as attached:
        attached.reset()
        for tick in range(1, 51):
            data.qpos[0] = (cart_x or {}).get(tick, data.qpos[0])
            samples = run(model, data, attached, 1)
    return {name: fingerprint(sample) for _, name, sample in samples}


def check_as_if_alone(pool, frames, expected_groups, **options):
    together = fingerprints_at_tick_50(pool, SENSORS, **options)
    groups = [[each.sensor for each in frame.captures] for frame in frames if frame.tick == 50]
    assert groups == expected_groups
    for name, sensor in SENSORS.items():
        assert fingerprints_at_tick_50(pool, {name: sensor}, **options) == {name: together[name]}


def test_sensors_with_different_windows_share_a_frame(pool, frames):
    check_as_if_alone(pool, frames, [["still", "rolling", "top"]])


def test_windows_that_disagree_about_a_jump_get_a_frame_each(pool, frames):
    """The readout holds one small move, which is a jump. The sweep holds several, which make a path."""
    cart_x = {15: 0.05, 30: 0.1, 45: 0.15}
    check_as_if_alone(pool, frames, [["still", "rolling"], ["top"]], cart_x=cart_x)


def test_captures_that_do_not_fit_in_one_message_get_several_frames(pool, frames, monkeypatch):
    limit = 160 << 10
    monkeypatch.setattr("tickcam.runtime.episode.MESSAGE_BYTES_MAX", limit)
    xml = CART.replace("</worldbody>", "<body/>" * 100 + "</worldbody>")
    check_as_if_alone(pool, frames, [["still", "rolling"], ["top"]], xml=xml)
    assert max(len(frame.poses) + len(frame.history) for frame in frames) < limit
