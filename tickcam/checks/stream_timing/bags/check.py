"""Reads a bag, and checks it either as a real robot's or as a tickcam recording."""

import os

from tickcam.calib.rig import Rig
from tickcam.checks.report import Finding, Report
from tickcam.checks.stream_timing.bags.contents import TRACKS_PER_TOPIC_MAX, BagContents, BagTopic, StampTrack
from tickcam.checks.stream_timing.bags.findings import BagFindings
from tickcam.checks.stream_timing.bags.recorded_run import RecordedRun
from tickcam.checks.stream_timing.bags.robot_bag import evaluate_robot_bag
from tickcam.checks.stream_timing.bags.tickcam_bag import evaluate_recording
from tickcam.checks.stream_timing.rig_run import rates_of
from tickcam.errors import InputError


def check_bag(source: str | os.PathLike[str], rig: Rig | None, tolerance_s: float | None) -> Report:
    bag = BagContents(source)
    collector = BagFindings(bag.notes)
    tracks = [track for topic in bag.topics for track in _usable_tracks(topic, collector)]
    run = _recorded_run(bag, collector)
    if run:
        if not (rig is None and tolerance_s is None):
            collector.notes.append(
                "A tickcam recording is judged by its own log, not by a rig or a tolerance."
            )
        evaluate_recording(bag, run, tracks, collector)
    else:
        evaluate_robot_bag(bag, tracks, rates_of(rig) if rig else {}, tolerance_s, collector)
    return collector.report()


def _recorded_run(bag: BagContents, collector: BagFindings) -> RecordedRun | None:
    """Return the run that tickcam's log in the bag describes, or None if there is no usable log."""
    if not bag.run_log.segments and bag.run_log.is_readable:
        return None
    why = "It is of another version, or a part of it is missing."
    if bag.run_log.is_readable and len(bag.files) == 1:
        try:
            return RecordedRun(bag.run_log, bag.files[0])
        except InputError as error:
            why = str(error).replace(str(bag.files[0]), bag.files[0].name)  # A report holds no local path.
    collector.notes.append(f"This is judged as a robot's bag, since tickcam's log in it is of no use. {why}")
    return None


def _usable_tracks(topic: BagTopic, collector: BagFindings) -> list[StampTrack]:
    """Return the topic's tracks if they can be checked. Otherwise note why not."""
    # A header in an unknown type is only a guess, so failing to read it is not the bag's fault.
    if topic.malformed and topic.type_name.startswith(("sensor_msgs/", "nav_msgs/", "tf2_msgs/")):
        count = topic.malformed
        collector.add([Finding(subject=topic.name, measure="unreadable", ok=False, value=count, limit="0")])
    elif topic.malformed:
        topic.read = None
    reasons = {
        "they are not ROS messages": not topic.is_ros,
        "they have no messages": not topic.count,
        "they have no header": topic.read is None,
    }
    reason = next((reason for reason, holds in reasons.items() if holds), None)
    if reason:
        collector.list_in_note(f"Not judged, since {reason}", topic.name)
        return []
    if topic.has_too_many_tracks:
        collector.list_in_note(f"Only the first {TRACKS_PER_TOPIC_MAX:,} frames are judged of", topic.name)
    return [] if topic.is_static else list(topic.tracks.values())
