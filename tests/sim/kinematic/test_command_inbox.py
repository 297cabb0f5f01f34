import math

import pytest

from tickcam.sim.kinematic.inbox import CommandInbox

MS = 1_000_000


def test_a_command_expires_in_simulated_time_unless_it_is_renewed(caplog):
    inbox = CommandInbox("a test")
    assert inbox.current(0) is None
    inbox.put(1, 0, 0.5)
    assert [inbox.current(time * MS) for time in (1000, 1499)] == [(1, 0, 0.5)] * 2
    inbox.put(1, 0, 0.5)
    assert [inbox.current(time * MS) for time in (1600, 2099, 2100, 9000)] == [(1, 0, 0.5)] * 2 + [None] * 2
    assert inbox.faults == {"expired": 1}
    assert "Stopped the robot, which a test was driving" in caplog.text


def test_a_stop_expires_without_a_word(caplog):
    inbox = CommandInbox("a test")
    inbox.put(0, 0, 0)
    assert [inbox.current(time * MS) for time in (0, 500)] == [(0, 0, 0), None]
    assert not caplog.text


@pytest.mark.parametrize("bad", [math.nan, -math.inf, 1e9, 10**400, None, "1"])
def test_a_bad_command_stops_the_robot_and_does_not_flood_the_log(bad, caplog):
    inbox = CommandInbox("a test")
    inbox.put(1, 0, 0)
    for _ in range(100):
        inbox.put(bad, 0, 0)
    assert inbox.current(0) == (0, 0, 0)
    assert (inbox.faults["refused"], len(caplog.records)) == (100, 7)


def test_a_command_does_not_outlive_its_episode():
    inbox = CommandInbox("a test")
    inbox.put(1, 0, 0)
    assert [inbox.current(time * MS) for time in (300, 0)] == [(1, 0, 0), None]
