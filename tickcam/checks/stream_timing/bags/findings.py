"""Gathers a bag's findings, and keeps its report short."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from tickcam.checks.plots import ScatterPlot
from tickcam.checks.report import NOT_CHECKED, Finding, Report, make_report
from tickcam.checks.stream_timing import streams
from tickcam.checks.stream_timing.streams import StampStream

NAMES_PER_NOTE_MAX = 8
# Of the streams that share a topic, as TF's edges do: so many that pass, and so many that fail.
SHOWN_PER_TOPIC_MAX = 4


class BagFindings:
    def __init__(self, notes: Iterable[str]) -> None:
        self.notes = list(notes)
        self._findings: list[Finding] = []
        self._plots: list[ScatterPlot] = []
        self._listed: defaultdict[str, list[str]] = defaultdict(list)
        self._shown: defaultdict[tuple[str, bool], int] = defaultdict(int)
        self._has_spacing = False

    def add(
        self,
        findings: list[Finding],
        stream: StampStream | None = None,
        tolerance_s: float = 0,
        period_s: float | None = None,
    ) -> None:
        """With their `stream`, the findings are all of that, and judge its spacing.

        `period_s` is for the plot, in place of the stream's own.
        """
        if stream:
            ok = all(each.ok for each in findings)
            self._has_spacing = True
            self._shown[key := (stream.name.partition(" ")[0], ok)] += 1
            if self._shown[key] > SHOWN_PER_TOPIC_MAX:
                return self.mention("These pass too" if ok else "These FAIL too", stream.name)
            if streams.check_sample_count(stream).ok:
                self._plots.append(streams.interval_plot(stream, tolerance_s + streams.ROUNDING_S, period_s))
        self._findings += findings

    def silent(self, names: Iterable[str]) -> None:
        """These were owed, and have no message."""
        nothing = np.empty(0, np.int64)
        self._findings += [
            streams.check_sample_count(StampStream.unnumbered(name, nothing)) for name in sorted(names)
        ]

    def order_only(self, stream: StampStream) -> None:
        self._findings.append(streams.check_order(stream))

    def mention(self, heading: str, name: str) -> None:
        if name not in self._listed[heading]:
            self._listed[heading].append(name)

    def report(self) -> Report:
        notes, findings = self.notes.copy(), self._findings.copy()
        for heading, names in self._listed.items():
            rest = len(names) - NAMES_PER_NOTE_MAX
            notes.append(
                f"{heading}: {', '.join(names[:NAMES_PER_NOTE_MAX])}{f' and {rest} more' * (rest > 0)}."
            )
        if not self._has_spacing:
            limit = "1 or more"
            findings.append(
                Finding(
                    subject="the bag", measure=NOT_CHECKED, ok=False, value=0, unit="streams", limit=limit
                )
            )
        return make_report("timing", findings, notes=notes, plots=self._plots)
