"""Reads a bag, and judges it as a robot's or as a tickcam recording."""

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
    verdicts = BagFindings(bag.notes)
    tracks = [track for topic in bag.topics for track in _usable_tracks(topic, verdicts)]
    if run := _recorded_run(bag, verdicts):
        if not (rig is None and tolerance_s is None):
            verdicts.notes.append(
                "A tickcam recording is judged by its own log, not by a rig or a tolerance."
            )
        evaluate_recording(bag, run, tracks, verdicts)
    else:
        evaluate_robot_bag(bag, tracks, rates_of(rig) if rig else {}, tolerance_s, verdicts)
    return verdicts.report()


def _recorded_run(bag: BagContents, verdicts: BagFindings) -> RecordedRun | None:
    if not bag.run.spells and bag.run.is_legible:
        return None
    why = "It is of another version, or a part of it is missing."
    if bag.run.is_legible and len(bag.files) == 1:
        try:
            return RecordedRun(bag.run, bag.files[0])
        except InputError as error:
            why = str(error).replace(str(bag.files[0]), bag.files[0].name)  # A report holds no local path.
    verdicts.notes.append(f"This is judged as a robot's bag, since tickcam's log in it is of no use. {why}")
    return None


def _usable_tracks(topic: BagTopic, verdicts: BagFindings) -> list[StampTrack]:
    """Return the topic's tracks if they can be judged, and else say why not."""
    # The reader of an unknown type only guesses that a header opens it.
    if topic.malformed and topic.type_name.startswith(("sensor_msgs/", "nav_msgs/", "tf2_msgs/")):
        count = topic.malformed
        verdicts.add([Finding(subject=topic.name, measure="unreadable", ok=False, value=count, limit="0")])
    elif topic.malformed:
        topic.read = None
    reasons = {
        "they are not ROS messages": not topic.is_ros,
        "they have no messages": not topic.count,
        "they have no header": topic.read is None,
    }
    if reason := next((reason for reason, holds in reasons.items() if holds), None):
        verdicts.mention(f"Not judged, since {reason}", topic.name)
        return []
    if topic.crowded:
        verdicts.mention(f"Only the first {TRACKS_PER_TOPIC_MAX:,} frames are judged of", topic.name)
    return [] if topic.is_static else list(topic.tracks.values())
