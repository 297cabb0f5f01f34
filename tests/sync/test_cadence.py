from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tickcam.errors import InputError
from tickcam.sync.cadence import Cadence, Clock


def due_ticks(clock, rate_hz, count):
    cadence = Cadence(clock.period("camera", rate_hz))
    ticks = []
    for _ in range(count):
        ticks.append(cadence.due_tick)
        assert cadence.take(cadence.due_tick) == 0
    return ticks


def test_30_hz_on_a_2_ms_step_does_not_drift_in_an_hour():
    clock = Clock(0.002)
    ticks = due_ticks(clock, 30, 108_001)
    assert ticks[:4] == [0, 17, 34, 50]
    assert clock.time_ns(ticks[-1]) == 3600 * 10**9
    assert all(0 <= clock.time_ns(tick) - Fraction(k * 10**9, 30) < 2e6 for k, tick in enumerate(ticks))


@pytest.mark.parametrize(
    ("timestep_s", "rate_hz", "period"),
    [(1 / 240, 30, 8), (0.001, 1000 / 3, 3), (0.00416667, 240, 1), (1e-7, 1e3, 10**4)],
)
def test_floats_mean_the_fractions_they_stand_for(timestep_s, rate_hz, period):
    assert due_ticks(Clock(timestep_s), rate_hz, 5000) == list(range(0, 5000 * period, period))


def test_latency_rounds_up_to_whole_ticks_but_not_past_an_exact_one():
    assert [Clock(0.002).ticks_in(s) for s in (0, 0.1 + 0.2, 0.0501, 1e-9)] == [0, 150, 26, 1]


def test_a_rate_above_the_physics_rate_is_refused():
    with pytest.raises(InputError, match=r"'front' asks for 501 Hz, above the physics rate of 500 Hz"):
        Clock(0.002).period("front", 501)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.fractions(1, 40, max_denominator=9), st.integers(0, 50), st.lists(st.integers(1, 60), max_size=30))
def test_every_sample_is_taken_or_counted_however_sparse_the_calls(period, start, strides):
    cadence = Cadence(period, start)
    tick = start - 1
    accounted = 0
    for stride in strides:
        tick += stride
        if tick >= cadence.due_tick:
            accounted += 1 + cadence.take(tick)
        assert accounted == sum(start - 1 < k * period <= tick for k in range(tick + 1))
