"""Logs stages, poses and samples to Rerun. One thread uses it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import rerun as rr

from tickcam.bridges.pose_buffer import SensorTrajectory
from tickcam.bridges.view import layout, point_clouds, shapes
from tickcam.bridges.view.destinations import RrdOutput, WindowOutput
from tickcam.calib.intrinsics import Intrinsics
from tickcam.calib.lens import is_pinhole
from tickcam.geometry import transforms
from tickcam.runtime.samples import Frame, Sample, Scan
from tickcam.scene.world import World

# We wait for Rerun after each job, so that the one queue is ours. An IMU's readings go in batches.
READINGS_A_FLUSH = 16
_FRUSTUM_COLOUR = (255, 200, 60)
_POINT_RADIUS = -1.2  # Negative radii are in the screen's points.


@dataclass(frozen=True, kw_only=True, eq=False)
class ViewerScene:
    """All that holds from an instant on. Every job brings its stage, so any job may be dropped."""

    episode: int
    offset_ns: int  # Where the episode's tick 0 lies on the timeline.
    time_ns: int  # In the episode.
    outputs: layout.SensorOutputs
    lenses: Mapping[str, Intrinsics]
    world: World = field(default_factory=World)
    assets: Mapping[str, bytes] = field(default_factory=dict)
    eye: np.ndarray | None = None  # (2, 3): a viewpoint to start from, and what it looks at.


class RerunLogger:
    def __init__(self, screen: RrdOutput | WindowOutput) -> None:
        self._screen, self._recording, self._paths = screen, screen.recording, layout.EntityPaths()
        self._stage: ViewerScene | None = None
        self._parts: dict[str, shapes.ScenePart] = {}
        self._bodies: dict[int, str] = {}  # Those with something to draw.
        self._poses: dict[str, bytes] = {}  # As last logged.
        self._readings = 0

    def bodies(self, stage: ViewerScene, time_ns: int, poses: np.ndarray) -> None:
        self._enter(stage, time_ns)
        for entity, path in self._bodies.items():
            if self._poses.get(path) != (pose := poses[entity]).tobytes():
                self._poses[path] = pose.tobytes()
                self._log(path, shapes.to_transform(pose[:3], pose[3:]))
        self._screen.flush()

    def sample(self, stage: ViewerScene, name: str, sample: Sample, capture: SensorTrajectory) -> None:
        self._enter(stage, sample.stamp.time_ns)
        path = self._paths.sensor(name)
        if isinstance(sample, Frame | Scan):
            T = capture.T_world_sensor
            self._log(path, shapes.to_transform(T[:3, 3], transforms.quat_from_rotation(T[:3, :3])))
        if isinstance(sample, Frame):
            self._frame(name, sample)
        elif isinstance(sample, Scan):
            self._points(
                name, point_clouds.deskew(sample, capture), point_clouds.intensity_colors(sample.intensity)
            )
        else:
            for output in layout.IMU_OUTPUTS:
                self._log(self._paths.output(name, output), rr.Scalars(getattr(sample, output)))
            self._readings += 1
            if self._readings % READINGS_A_FLUSH != 1:
                return
        self._screen.flush()

    def _frame(self, name: str, frame: Frame) -> None:
        if frame.rgb is not None:
            self._log(self._paths.output(name, "rgb"), rr.Image(frame.rgb, "RGB"))
        for output in ("depth", "range"):
            if (metres := getattr(frame, output)) is not None:
                self._log(self._paths.output(name, output), rr.DepthImage(metres, meter=1.0))
        if cloud := point_clouds.unproject_frame(frame):
            self._points(name, *cloud)

    def _points(self, name: str, points: np.ndarray, colours: np.ndarray | None) -> None:
        cloud = rr.Points3D(points, colors=colours, radii=_POINT_RADIUS)
        self._log(f"{self._paths.sensor(name)}/points", cloud)

    def _enter(self, stage: ViewerScene, time_ns: int) -> None:
        if stage is not self._stage:
            self._set_time(stage.offset_ns + stage.time_ns)
            before, self._stage = self._stage, stage
            if before is None:
                self._recording.log(layout.WORLD, rr.ViewCoordinates.RIGHT_HAND_Z_UP, static=True)
            if before is None or before.offset_ns != stage.offset_ns:
                self._log(layout.EPISODES, rr.TextLog(f"Episode {stage.episode}"))
            self._set_scenery(stage)
            if before is None or (before.outputs, before.lenses) != (stage.outputs, stage.lenses):
                self._set_sensors(stage, before)
        self._set_time(stage.offset_ns + time_ns)

    def _set_scenery(self, stage: ViewerScene) -> None:
        """Log only what has changed, since a scene is large and resets are many."""
        bodies = [self._paths.body(each.name, index) for index, each in enumerate(stage.world.entities)]
        parts = dict(shapes.scene_parts(stage.world, stage.assets, bodies))
        for path, part in self._parts.items():
            if parts.get(path) != part:
                self._log(path, rr.Clear(recursive=False))
        for path, part in parts.items():
            if self._parts.get(path) != part:
                self._log(path, *shapes.to_archetypes(part, stage.assets))
        self._parts = parts
        self._bodies = {part.shape.entity: bodies[part.shape.entity] for part in parts.values()}

    def _set_sensors(self, stage: ViewerScene, before: ViewerScene | None) -> None:
        for name, outputs in before.outputs.items() if before else ():
            if before and (outputs, before.lenses.get(name)) != (
                stage.outputs.get(name),
                stage.lenses.get(name),
            ):
                self._log(self._paths.sensor(name), rr.Clear(recursive=True))
        for name, k in stage.lenses.items():
            if is_pinhole(k):
                pinhole = rr.Pinhole(
                    resolution=(k.width, k.height),
                    focal_length=(k.fx, k.fy),
                    principal_point=(k.cx + 0.5, k.cy + 0.5),  # Rerun's pixels have corners on integers.
                    camera_xyz=rr.ViewCoordinates.RDF,
                    image_plane_distance=point_clouds.FRUSTUM_M,
                    color=_FRUSTUM_COLOUR,
                )
                self._log(f"{self._paths.sensor(name)}/image", pinhole)
            else:
                lines = rr.LineStrips3D(point_clouds.frustum_lines(k), colors=[_FRUSTUM_COLOUR])
                self._log(f"{self._paths.sensor(name)}/frustum", lines)
        for name, outputs in stage.outputs.items():
            for output in outputs if outputs == layout.IMU_OUTPUTS else ():
                axes = rr.SeriesLines(
                    names=list("xyz"), colors=[(235, 90, 90), (90, 200, 110), (90, 150, 250)]
                )
                self._recording.log(self._paths.output(name, output), axes, static=True)
        flat = {name for name, k in stage.lenses.items() if is_pinhole(k)}
        self._recording.send_blueprint(layout.build_blueprint(self._paths, stage.outputs, flat, stage.eye))

    def _set_time(self, time_ns: int) -> None:
        self._recording.set_time(layout.TIMELINE, duration=np.timedelta64(time_ns, "ns"))

    def _log(self, path: str, *archetypes: rr.AsComponents) -> None:
        self._recording.log(path, *archetypes)
