"""Accumulates the comparisons of a recording's samples into findings, in constant memory."""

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
    position: tuple[int, int]  # The episode's ordinal in the file, and the tick.
    episode: int = field(compare=False)
    sensor: str = field(compare=False)
    comparison: compare.SampleComparison = field(compare=False)


@dataclass
class _SensorTotals:
    counts: Counter[str] = field(default_factory=Counter)
    outliers: dict[str, float] = field(default_factory=dict)  # By output, in the worst sample.


class ReplaySummary:
    def __init__(self) -> None:
        self._totals: dict[str, _SensorTotals] = {}
        self._first: _Difference | None = None
        self._differing_renderers: tuple[RendererIdentity, RendererIdentity] | None = None
        self._differing_versions: tuple[RendererIdentity, RendererIdentity] | None = None
        self._episode = ("", -1)  # The run id and episode of the last sample.
        self._episode_count = 0

    def add(self, replay: RerenderedSample) -> None:
        comparison = compare.compare_sample(replay)
        recorded = replay.answer.ready
        totals = self._totals.setdefault(replay.spec.name, _SensorTotals())
        if (recorded.run_id, recorded.episode) != self._episode:
            self._episode = (recorded.run_id, recorded.episode)
            self._episode_count += 1
        totals.counts["differ"] += bool(comparison.problems)
        if comparison.method_has_changed:
            self._differing_versions = recorded.renderer, replay.ready.renderer
            totals.counts["by another method"] += 1
        else:
            if not comparison.is_exact:
                self._differing_renderers = recorded.renderer, replay.ready.renderer
            totals.counts["compared"] += comparison.is_exact or comparison.has_pixels
            totals.counts["by tolerance"] += not comparison.is_exact
            if not comparison.has_pixels:
                totals.counts["by checksum" if comparison.is_exact else "left out"] += 1
        for output, share in comparison.outliers.items():
            totals.outliers[output] = max(share, totals.outliers.get(output, 0.0))
        # With latency, the first sample delivered need not be the first captured.
        if comparison.problems:
            difference = _Difference(
                (self._episode_count, recorded.source_tick), recorded.episode, replay.spec.name, comparison
            )
            self._first = min(self._first or difference, difference)

    def findings(self) -> list[Finding]:
        findings = []
        for name, totals in self._totals.items():
            if rendered := totals.counts["by another method"]:
                findings.append(Finding(subject=name, measure="samples rendered", ok=True, value=rendered))
            if rendered or not totals.counts["compared"]:
                findings.append(Finding(subject=name, measure=NOT_CHECKED, ok=False, value=np.nan))
            if not totals.counts["compared"]:
                continue
            differ = totals.counts["differ"]
            how = "tolerance" if totals.counts["by tolerance"] else "bytes"
            findings += [
                Finding(subject=name, measure="samples compared", ok=True, value=totals.counts["compared"]),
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
                for output, share in totals.outliers.items()
            ]
        if first := self._first:
            findings.append(
                Finding(
                    subject=first.sensor, measure=FIRST_TICK, ok=False, value=first.position[1], limit="none"
                )
            )
        return findings

    def notes(self) -> list[str]:
        notes = []
        counts = sum((each.counts for each in self._totals.values()), Counter[str]())
        if first := self._first:
            notes.append(f"{_title(first)}: {'; '.join(first.comparison.problems)}.")
        if self._differing_versions:
            recorded, replayed = map(_describe, self._differing_versions)
            notes.append(
                f"The method of drawing has changed: it was recorded by {recorded}, and replayed by "
                f"{replayed}. Its samples render, but cannot be compared. Check it with the release that "
                "recorded it, or make a new baseline with tickcam replay --record."
            )
        if self._differing_renderers:
            recorded, replayed = map(_describe, self._differing_renderers)
            notes.append(
                f"It was recorded by {recorded}, and replayed by {replayed}. So tolerances apply, not bytes."
            )
        if counts["by checksum"]:
            notes.append(
                f"{counts['by checksum']:,} samples have no message, so only their checksums were compared."
            )
        if counts["left out"]:
            notes.append(f"{counts['left out']:,} samples have no message, so could not be compared.")
        return notes

    def pictures(self) -> tuple[ReportPicture, ...]:
        if self._first and self._first.comparison.colors:
            return (compare.difference_picture(_title(self._first), *self._first.comparison.colors),)
        return ()


def _describe(renderer: RendererIdentity) -> str:
    return f"{renderer.name} {renderer.version} ({renderer.backends}) on {renderer.hardware}"


def _title(first: _Difference) -> str:
    return f"Sensor {first.sensor!r} differs first, in episode {first.episode} at tick {first.position[1]}"
