"""The sink that shows a simulation in Rerun."""

import atexit
import dataclasses
import os
import weakref
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from tickcam.bridges.options import check_flag, check_sample
from tickcam.bridges.pose_buffer import PoseBuffer, SensorTrajectory
from tickcam.bridges.reorder import copy_sample, sample_bytes
from tickcam.bridges.send_queue import SendQueue
from tickcam.bridges.stamp_clock import FIRST_OFFSET_NS, EpisodeDetector, StampClock
from tickcam.bridges.view.destinations import RrdOutput, WindowOutput
from tickcam.bridges.view.layout import IMU_OUTPUTS
from tickcam.bridges.view.rerun_logger import RerunLogger, ViewerScene
from tickcam.calib.camera import OUTPUTS
from tickcam.calib.specs import CameraSpec, LidarSpec
from tickcam.errors import InputError
from tickcam.geometry import transforms
from tickcam.runtime.observer import (
    CaptureRequested,
    Event,
    Observer,
    SampleDelivered,
    SceneLoaded,
    StateSampled,
)
from tickcam.runtime.samples import Frame, ImuReading, Sample
from tickcam.runtime.source import RobotInfo

BODIES_HZ = 30.0
_EYE_FROM_BASE = np.array([-0.7, -0.3, 1.1])


class Viewer(Observer):
    """Opens a Rerun window or, given a path, saves an `.rrd` file. Give it to `attach` in `sinks`.

    A file that exists is refused, unless `overwrite`.
    """

    rates_hz = {"bodies": BODIES_HZ}  # noqa: RUF012

    def __init__(self, path: str | os.PathLike[str] | None = None, *, overwrite: bool = False) -> None:
        if not isinstance(path, str | os.PathLike | None):
            raise InputError(f"Viewer takes the path of an .rrd file to write, or none, not {path!r}.")
        check_flag(overwrite, "overwrite")
        self._screen = (
            WindowOutput() if path is None else RrdOutput(Path(os.path.expanduser(path)), overwrite)
        )
        self._painter, self._queue = RerunLogger(self._screen), SendQueue("The viewer")
        self._finish = weakref.finalize(self, _finish, self._screen, self._queue, os.getpid())
        atexit.register(self._finish)  # So that it comes before Rerun's own shutdown.
        self._timeline = StampClock()
        self._run_id: str | None = None
        self._stage = ViewerScene(episode=-1, offset_ns=0, time_ns=0, outputs={}, lenses={})
        self._captures, self._episodes = PoseBuffer(CameraSpec, LidarSpec), EpisodeDetector()

    @property
    def dropped(self) -> dict[str, int]:
        """How many samples of each sensor, and poses of the "bodies", live mode has dropped."""
        return self._queue.dropped

    def __call__(self, name: str, sample: Sample) -> None:
        """Show a sample with no world around it: at its true pose if it has one, else on its body."""
        check_sample(name, sample)
        stamp = sample.stamp
        if self._episodes.starts_with(name, stamp):
            self._begin(stamp.episode)
        outputs: dict[str, tuple[str, ...]] = {name: IMU_OUTPUTS if isinstance(sample, ImuReading) else ()}
        lenses = {}
        if isinstance(sample, Frame):
            outputs[name] = tuple(each for each in OUTPUTS if getattr(sample, each) is not None)
            lenses[name] = sample.intrinsics
        stage = self._stage
        if not (outputs.items() <= stage.outputs.items() and lenses.items() <= stage.lenses.items()):
            outputs, lenses = {**stage.outputs, **outputs}, {**stage.lenses, **lenses}
            self._restage(time_ns=stamp.time_ns, outputs=outputs, lenses=lenses)
        T_world_sensor = sample.truth.T_world_sensor if sample.truth else sample.T_body_sensor
        self._show(name, sample, SensorTrajectory(T_world_sensor.copy()))
        self._queue.throttle()

    def close(self) -> None:
        """Finish the file. A window stays open until you close it."""
        atexit.unregister(self._finish)
        self._finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def on_event(self, event: Event) -> None:
        self._queue.put_for([event], self._draw)
        self._queue.throttle()

    def _draw(self, event: Event) -> None:
        if isinstance(event, SceneLoaded):
            self._set(event)
        elif isinstance(event, StateSampled):
            self._check_own(len(event.poses) == len(self._stage.world.entities))
            self._move(event.time_ns, event.poses)
        elif isinstance(event, CaptureRequested):
            self._check_own(event.frame.run_id == self._run_id)
            self._captures.note(event.frame)
        elif isinstance(event, SampleDelivered):
            name, sample = event.name, event.sample
            if isinstance(sample, ImuReading):
                self._show(name, sample, SensorTrajectory(np.eye(4)))
            elif capture := self._captures.take(name, sample):
                self._show(name, sample, capture)

    def _check_own(self, is_own: bool) -> None:
        if not is_own:
            raise InputError("A Viewer shows one simulation at a time, from a reset on; make one for each.")

    def _begin(self, episode: int) -> None:
        self._timeline.begin_episode(0)
        # No stack reads these times, so the first episode may keep its own.
        self._restage(episode=episode, offset_ns=self._timeline.offset_ns - FIRST_OFFSET_NS, time_ns=0)

    def _restage(self, **changes: Any) -> None:
        self._stage = dataclasses.replace(self._stage, **changes)

    def _set(self, setting: SceneLoaded) -> None:
        self._run_id = setting.run_id
        self._captures.set(setting)
        if setting.starts_episode:
            self._episodes.begin(setting.episode)
            self._begin(setting.episode)
        specs = {name: mount.spec for name, mount in setting.mounts.items()}
        cameras = {name: spec for name, spec in specs.items() if isinstance(spec, CameraSpec)}
        others = {name: () if isinstance(spec, LidarSpec) else IMU_OUTPUTS for name, spec in specs.items()}
        self._restage(
            time_ns=setting.time_ns,
            outputs=others | {name: spec.outputs for name, spec in cameras.items()},
            lenses={name: spec.intrinsics for name, spec in cameras.items()},
            world=setting.world,
            assets=setting.assets,
            eye=_eye(setting.robot, setting.poses),
        )
        self._move(setting.time_ns, setting.poses)

    def _move(self, time_ns: int, poses: np.ndarray) -> None:
        self._timeline.reach(time_ns)
        if not self._screen.is_gone:
            self._queue.put(
                "bodies", partial(self._painter.bodies, self._stage, time_ns, poses), poses.nbytes
            )

    def _show(self, name: str, sample: Sample, capture: SensorTrajectory) -> None:
        self._timeline.reach(sample.stamp.time_ns)
        if self._screen.is_gone:
            return
        own = copy_sample(sample)
        self._queue.put(
            name, partial(self._painter.sample, self._stage, name, own, capture), sample_bytes(own)
        )


def _eye(robot: RobotInfo, poses: np.ndarray) -> np.ndarray | None:
    """Start over the robot's shoulder, since from outside a captured room shows only its walls."""
    if not robot.base:
        return None
    places = poses[list(robot.bodies), :3]
    centre, size_m = places.mean(axis=0), max(1.0, float(np.ptp(places, axis=0).max()))
    ahead = transforms.rotation_from_quat(poses[robot.base, 3:])[:, 0]
    R_world_heading = transforms.rotation_from_rpy((0, 0, np.degrees(np.arctan2(ahead[1], ahead[0]))))
    return np.array([centre + size_m * R_world_heading @ _EYE_FROM_BASE, centre + 0.3 * size_m * ahead])


def _finish(screen: RrdOutput | WindowOutput, outbox: SendQueue, process_id: int) -> None:
    if os.getpid() == process_id:  # A forked child has the objects, but none of their threads.
        screen.close(outbox)
