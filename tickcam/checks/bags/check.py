"""Reads a bag, and judges it as a robot's or as a tickcam recording."""

import os

from tickcam.calib.rig import Rig
from tickcam.checks.bags.contents import TRACKS_A_TOPIC_MAX, Bag, Topic, Track
from tickcam.checks.bags.measured import judge_robot
from tickcam.checks.bags.run import Run
from tickcam.checks.bags.simulated import judge_run
from tickcam.checks.bags.verdicts import Verdicts
from tickcam.checks.report import Finding, Report
from tickcam.checks.timing_run import rates_of
from tickcam.errors import InputError


def check_bag(source: str | os.PathLike[str], rig: Rig | None, tolerance_s: float | None) -> Report:
    bag = Bag(source)
    verdicts = Verdicts(bag.notes)
    tracks = [track for topic in bag.topics for track in _stamped(topic, verdicts)]
    if run := _run_of(bag, verdicts):
        if not (rig is None and tolerance_s is None):
            verdicts.notes.append(
                "A tickcam recording is judged by its own log, not by a rig or a tolerance."
            )
        judge_run(bag, run, tracks, verdicts)
    else:
        judge_robot(bag, tracks, rates_of(rig) if rig else {}, tolerance_s, verdicts)
    return verdicts.report()


def _run_of(bag: Bag, verdicts: Verdicts) -> Run | None:
    if not bag.run.spells and bag.run.is_legible:
        return None
    why = "It is of another version, or a part of it is missing."
    if bag.run.is_legible and len(bag.files) == 1:
        try:
            return Run(bag.run, bag.files[0])
        except InputError as error:
            why = str(error).replace(str(bag.files[0]), bag.files[0].name)  # A report holds no local path.
    verdicts.notes.append(f"This is judged as a robot's bag, since tickcam's log in it is of no use. {why}")
    return None


def _stamped(topic: Topic, verdicts: Verdicts) -> list[Track]:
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
        verdicts.mention(f"Only the first {TRACKS_A_TOPIC_MAX:,} frames are judged of", topic.name)
    return [] if topic.is_static else list(topic.tracks.values())
