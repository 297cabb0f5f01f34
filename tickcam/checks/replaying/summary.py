"""Sums up how a recording's samples compare with their replays, in memory that does not grow."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from tickcam.checks.plots import ReportPicture
from tickcam.checks.replaying import compare
from tickcam.checks.replaying.physics import FIRST_TICK
from tickcam.checks.report import NOT_CHECKED, Finding
from tickcam.replay.rerender import RerenderedSample
from tickcam.sync.messages import RendererIdentity


@dataclass(frozen=True, order=True)
class _Difference:
    place: tuple[int, int]  # The episode's place in the file, and the tick.
    episode: int = field(compare=False)
    sensor: str = field(compare=False)
    verdict: compare.SampleComparison = field(compare=False)


@dataclass
class _SensorTotals:
    counts: Counter[str] = field(default_factory=Counter)
    outliers: dict[str, float] = field(default_factory=dict)  # By output, in the worst sample.


class ReplaySummary:
    def __init__(self) -> None:
        self._streams: dict[str, _SensorTotals] = {}
        self._first: _Difference | None = None
        self._unlike: tuple[RendererIdentity, RendererIdentity] | None = None
        self._episode, self._episodes = ("", -1), 0

    def add(self, each: RerenderedSample) -> None:
        verdict, then = compare.compare_sample(each), each.answer.ready
        stream = self._streams.setdefault(each.spec.name, _SensorTotals())
        if (then.run_id, then.episode) != self._episode:
            self._episode, self._episodes = (then.run_id, then.episode), self._episodes + 1
        if not verdict.is_exact:
            self._unlike = then.renderer, each.ready.renderer
        stream.counts["compared"] += verdict.is_exact or verdict.has_pixels
        stream.counts["rough"] += not verdict.is_exact
        stream.counts["differ"] += bool(verdict.problems)
        if not verdict.has_pixels:
            stream.counts["by checksum" if verdict.is_exact else "left out"] += 1
        for output, share in verdict.outliers.items():
            stream.outliers[output] = max(share, stream.outliers.get(output, 0.0))
        if verdict.problems:  # With latency, the first to be handed over need not be the first captured.
            difference = _Difference(
                (self._episodes, then.source_tick), then.episode, each.spec.name, verdict
            )
            self._first = min(self._first or difference, difference)

    def findings(self) -> list[Finding]:
        findings = []
        for name, stream in self._streams.items():
            if not stream.counts["compared"]:
                findings.append(Finding(subject=name, measure=NOT_CHECKED, ok=False, value=np.nan))
                continue
            differ, how = stream.counts["differ"], "tolerance" if stream.counts["rough"] else "bytes"
            findings += [
                Finding(subject=name, measure="samples compared", ok=True, value=stream.counts["compared"]),
                Finding(
                    subject=name,
                    measure="samples that differ",
                    ok=not differ,
                    value=differ,
                    limit=f"0, by {how}",
                ),
            ]
            findings += [
                Finding(
                    subject=name,
                    measure=f"{output} off by over {compare.TOLERANCE_LABELS[output]}",
                    ok=share <= compare.OUTLIERS_MAX,
                    value=100 * share,
                    unit="%",
                    limit=f"<= {compare.OUTLIERS_MAX:.1%} in each sample",
                )
                for output, share in stream.outliers.items()
            ]
        if first := self._first:
            findings.append(
                Finding(
                    subject=first.sensor, measure=FIRST_TICK, ok=False, value=first.place[1], limit="none"
                )
            )
        return findings

    def notes(self) -> list[str]:
        notes, counts = [], sum((each.counts for each in self._streams.values()), Counter[str]())
        if first := self._first:
            notes.append(f"{_title(first)}: {'; '.join(first.verdict.problems)}.")
        if self._unlike:
            then, now = (
                f"{each.name} {each.version} ({each.backends}) on {each.hardware}" for each in self._unlike
            )
            notes.append(f"It was recorded by {then}, and replayed by {now}. So tolerances apply, not bytes.")
        if counts["by checksum"]:
            notes.append(
                f"{counts['by checksum']:,} samples have no message, so only their checksums were compared."
            )
        if counts["left out"]:
            notes.append(f"{counts['left out']:,} samples have no message, so could not be compared.")
        return notes

    def pictures(self) -> tuple[ReportPicture, ...]:
        if self._first and self._first.verdict.colours:
            return (compare.difference_picture(_title(self._first), *self._first.verdict.colours),)
        return ()


def _title(first: _Difference) -> str:
    return f"Sensor {first.sensor!r} differs first, in episode {first.episode} at tick {first.place[1]}"
