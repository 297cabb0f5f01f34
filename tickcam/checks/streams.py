"""Judges streams of samples by their stamps alone: rate, jitter, gaps, duplicates, order and skew."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from tickcam.checks.plots import Plot
from tickcam.checks.report import Finding
from tickcam.sim.samples import Stamp

SAMPLES_MIN = 3
# Stamps are whole nanoseconds.
_ROUNDING_S = 2e-9


@dataclass(frozen=True, eq=False)
class _Stream:
    name: str
    arrivals: np.ndarray  # (samples, 3) int64 episode, time_ns and sequence, in the order of arrival.
    episodes: dict[int, np.ndarray]  # Each episode's distinct times in seconds, ascending.
    stated_rate_hz: float | None

    @classmethod
    def of(cls, name: str, stamps: Sequence[Stamp], rate_hz: float | None) -> "_Stream":
        arrivals = np.array([(s.episode, s.time_ns, s.sequence) for s in stamps], np.int64).reshape(-1, 3)
        instants = np.unique(arrivals[:, :2], axis=0)
        numbers, starts = np.unique(instants[:, 0], return_index=True)
        times = np.split(instants[:, 1] / 1e9, starts[1:])
        return cls(name, arrivals, dict(zip(numbers.tolist(), times, strict=False)), rate_hz)

    @property
    def intervals_s(self) -> np.ndarray:
        return np.concatenate([np.empty(0), *map(np.diff, self.episodes.values())])

    @property
    def period_s(self) -> float:
        """The stated period, or else the mean of the intervals that are not gaps."""
        if self.stated_rate_hz:
            return 1 / self.stated_rate_hz
        intervals_s = self.intervals_s
        return float(intervals_s[intervals_s <= 1.5 * np.median(intervals_s)].mean())


def judge(
    stamps: Mapping[str, Sequence[Stamp]], rates_hz: Mapping[str, float], tolerance_s: float
) -> tuple[list[Finding], list[Plot]]:
    """`tolerance_s` is how late a stamp may be: the time between calls of `tick()`."""
    findings, plots, usable = [], [], []
    for name in {**rates_hz, **stamps}:
        stream = _Stream.of(name, stamps.get(name, ()), rates_hz.get(name))
        enough = len(stream.intervals_s) >= SAMPLES_MIN - 1
        count, limit = len(stream.arrivals), f"{SAMPLES_MIN} or more"
        findings.append(Finding(subject=name, measure="samples", ok=enough, value=count, limit=limit))
        if enough:
            usable.append(stream)
            findings += [*_spacing(stream, tolerance_s + _ROUNDING_S), *_integrity(stream)]
            plots.append(_interval_plot(stream, tolerance_s + _ROUNDING_S))
    for pair in itertools.combinations(usable, 2):
        findings += _skew(*sorted(pair, key=lambda stream: stream.period_s))
    return findings, plots


def _spacing(stream: _Stream, tolerance_s: float) -> list[Finding]:
    intervals_s, period_s = stream.intervals_s, stream.period_s
    periods = np.maximum(1, np.round(intervals_s / period_s))
    # Stamps on a true grid are each late by less than the tolerance, so errors do not add up.
    drift_s = max(
        abs(times[-1] - times[0] - (len(times) - 1) * period_s) for times in stream.episodes.values()
    )
    jitter_s = float(np.abs(intervals_s - periods * period_s).max())
    within = f"{tolerance_s * 1e3:.4g} ms"
    rate = Finding(
        subject=stream.name,
        measure="rate",
        ok=bool(drift_s <= tolerance_s) or stream.stated_rate_hz is None,
        value=float(1 / intervals_s.mean()),
        unit="Hz",
        limit=f"{1 / period_s:g} Hz, drifting {within} at most" if stream.stated_rate_hz else "none stated",
    )
    ok = jitter_s <= tolerance_s
    jitter = Finding(
        subject=stream.name, measure="jitter", ok=ok, value=jitter_s * 1e3, unit="ms", limit=within
    )
    return [rate, jitter]


def _integrity(stream: _Stream) -> list[Finding]:
    arrivals, steps = stream.arrivals, np.diff(stream.arrivals, axis=0)
    numbered = np.unique(arrivals[:, [0, 2]], axis=0)
    number_steps = np.diff(numbered, axis=0)
    unnumbered = (number_steps[number_steps[:, 0] == 0, 1] - 1).sum()
    counts = {
        "gaps": max(unnumbered, np.maximum(0, np.round(stream.intervals_s / stream.period_s) - 1).sum()),
        "duplicates": len(arrivals) - min(len(numbered), sum(map(len, stream.episodes.values()))),
        "order": ((steps[:, 0] < 0) | ((steps[:, 0] == 0) & (steps[:, 1:] < 0).any(axis=1))).sum(),
    }
    units = {"gaps": "missing", "duplicates": "repeated", "order": "out of order"}
    return [
        Finding(
            subject=stream.name, measure=what, ok=not count, value=int(count), unit=units[what], limit="0"
        )
        for what, count in counts.items()
    ]


def _skew(fast: _Stream, slow: _Stream) -> list[Finding]:
    """Where two sensors fall due at one instant, their stamps must be equal."""
    ratio = Fraction(slow.period_s / fast.period_s).limit_denominator(8)
    exactness = 1e-9 if fast.stated_rate_hz and slow.stated_rate_hz else 0.01
    if abs(ratio * fast.period_s / slow.period_s - 1) > exactness:
        return []
    offsets_s = [np.empty(0)]
    for episode in slow.episodes.keys() & fast.episodes.keys():
        times, others = slow.episodes[episode], fast.episodes[episode]
        shared = times[np.round(times / slow.period_s) % ratio.denominator == 0]
        nearest = others[np.round(np.interp(shared, others, np.arange(len(others)))).astype(int)]
        offsets_s.append(np.abs(nearest - shared))
    skews_s = np.concatenate(offsets_s)
    skews_s = skews_s[skews_s < 0.75 * fast.period_s]  # Further off, the partner is missing: that is a gap.
    if not len(skews_s):
        return []
    subject, worst_ms = f"{fast.name} and {slow.name}", float(skews_s.max() * 1e3)
    return [Finding(subject=subject, measure="skew", ok=not worst_ms, value=worst_ms, unit="ms", limit="0")]


def _interval_plot(stream: _Stream, tolerance_s: float) -> Plot:
    return Plot(
        title=f"{stream.name}: time between samples",
        x_label="simulated time (s)",
        y_label="interval (ms)",
        x=np.concatenate([times[1:] for times in stream.episodes.values()]),
        y=stream.intervals_s * 1e3,
        band=((stream.period_s - tolerance_s) * 1e3, (stream.period_s + tolerance_s) * 1e3),
    )
