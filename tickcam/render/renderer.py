"""Renders a loaded manifest: takes frames and their captures, and returns samples."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec.structs import replace

from tickcam.calib.specs import CameraSpec, LidarSpec, SensorSpec
from tickcam.errors import ProtocolError
from tickcam.geometry.transforms import Motion
from tickcam.render.backend import NOTHING, Overrides, apply_overrides
from tickcam.render.camera import CameraPipeline
from tickcam.render.compositor import load_compositor
from tickcam.render.environments import Environment, environments_of
from tickcam.render.noise import apply_noise
from tickcam.render.registry import Backends
from tickcam.scene.arrays import Arrays
from tickcam.scene.assets import Assets
from tickcam.scene.world import Geom, World, assets_of
from tickcam.sync.messages import (
    SAMPLE_BYTES_MAX,
    Capture,
    WorldManifest,
    WorldStateFrame,
    join_environments,
    motions_of,
)

if TYPE_CHECKING:
    from tickcam.render.rays.lidar import LidarPipeline

RenderedSample = tuple[Arrays, Arrays | None]  # A sample, and its truth if the capture asks for that.
_CleanSample = tuple[Arrays, np.ndarray | None]  # A sample before noise, and its object ids if asked for.

# Each image in a batch holds its shadow maps until the batch ends, so this bounds their memory.
IMAGES_PER_BATCH_MAX = 64
_BYTES_PER_PIXEL = {"rgb": 3, "depth": 4, "range": 4}
_BYTES_PER_POINT = 22


@dataclasses.dataclass(frozen=True, slots=True)
class _Task:
    """One sensor in one environment."""

    spec: SensorSpec
    environment: Environment
    motion: Motion
    time_ns: int
    seed: int
    truth: bool

    @property
    def T_entity_sensor(self) -> np.ndarray | None:
        return self.environment.mounts.get(self.spec.name)


class SceneRenderer:
    """One manifest, loaded into the back ends and the ray caster."""

    def __init__(self, manifest: WorldManifest, backends: Backends, assets: Assets) -> None:
        _check_references(manifest)
        self.digests = frozenset(assets_of(manifest))
        self._manifest = manifest
        self._backends = backends
        self._assets = assets
        self._specs = {spec.name: spec for spec in manifest.sensors}
        self._labels = _label_table(manifest)
        self._cameras = {
            spec.name: CameraPipeline(spec) for spec in manifest.sensors if isinstance(spec, CameraSpec)
        }
        self._lidars: dict[str, LidarPipeline] = {}
        # The last frame's environments, and the parts of it that they were decoded from.
        self._environments: list[Environment] = []
        self._environments_key: object = None
        self._lacks_deformables = bool(manifest.deformables)  # Their meshes come with the first frame.
        self._load(manifest, assets)

    def render(self, captures: Sequence[tuple[WorldStateFrame, Capture]]) -> list[RenderedSample]:
        """Render captures of any frames of this scene.

        The back ends get the views of all cameras and all environments together, in as few batches as fit.
        """
        tasks_by_capture = [self._tasks(frame, capture) for frame, capture in captures]
        tasks = list(itertools.chain.from_iterable(tasks_by_capture))
        if self._lacks_deformables and tasks:
            self._load_deformables(tasks[0].environment)
        images = self._render_cameras([task for task in tasks if isinstance(task.spec, CameraSpec)])
        rendered = []
        for own in tasks_by_capture:
            is_camera = isinstance(own[0].spec, CameraSpec)
            clean = [next(images) if is_camera else self._render_lidar(task) for task in own]
            rendered.append(self._finish(own, clean))
        return rendered

    def _load(self, world: World, assets: Assets) -> None:
        specs = [spec for spec in self._manifest.sensors if isinstance(spec, LidarSpec)]
        with ThreadPoolExecutor(1) as thread:  # Building BVHs releases the GIL, so cameras load meanwhile.
            lidars = thread.submit(_load_lidars, specs, world, assets) if specs else None
            if self._cameras:
                self._compositor = load_compositor(world, self._backends.mesh, self._backends.splat, assets)
        if lidars:
            self._lidars = lidars.result()

    def _load_deformables(self, environment: Environment) -> None:
        """Load the scene again with the deformables as mesh geoms. Later frames only override their shape."""
        assert environment.overrides
        geoms = [
            Geom(object=each.object, entity=0, shape="mesh", size=(1.0, 1.0, 1.0), material=each.material)
            for each in self._manifest.deformables
        ]
        world = replace(self._manifest, geoms=(*self._manifest.geoms, *geoms), deformables=())
        self._load(*apply_overrides(world, self._assets, Overrides(meshes=environment.overrides.meshes)))
        self._lacks_deformables = False

    def _tasks(self, frame: WorldStateFrame, capture: Capture) -> list[_Task]:
        motions = motions_of(frame, capture)
        posed = motions[0].poses.shape[1]
        if posed != len(self._manifest.entities):
            raise ProtocolError(f"The frame poses {posed} of {len(self._manifest.entities)} entities.")
        if capture.sensor not in self._specs:
            raise ProtocolError(f"The manifest has no sensor named {capture.sensor!r}.")
        spec = self._specs[capture.sensor]
        if frame.environments > 1:
            _check_sample_size(spec, frame, capture.truth)
        return [
            _Task(spec, environment, motions[index], frame.time_ns, capture.seed + index, capture.truth)
            for index, environment in enumerate(self._environments_of(frame))
        ]

    def _environments_of(self, frame: WorldStateFrame) -> list[Environment]:
        """The sensors of one instant get the same objects, so what is prepared for one serves them all."""
        key = (frame.environments, frame.overrides, frame.surfaces)
        if key != self._environments_key:
            self._environments = environments_of(frame, self._manifest)
            self._environments_key = key
        return self._environments

    def _render_cameras(self, tasks: Sequence[_Task]) -> Iterator[_CleanSample]:
        for start in range(0, len(tasks), IMAGES_PER_BATCH_MAX):
            yield from self._render_camera_batch(tasks[start : start + IMAGES_PER_BATCH_MAX])

    def _render_camera_batch(self, tasks: Sequence[_Task]) -> list[_CleanSample]:
        plans = [self._cameras[task.spec.name].plan(task.motion, task.T_entity_sensor) for task in tasks]
        views = []
        nears_m = []
        for task, plan in zip(tasks, plans, strict=True):
            overrides = task.environment.overrides
            views += [dataclasses.replace(view, overrides=overrides) if overrides else view for view in plan]
            nears_m += [task.spec.near_m] * len(plan)
        layers = self._compositor.composite(views, near_m=nears_m)
        remaining = iter(layers)
        return [
            self._cameras[task.spec.name].finish(plan, [next(remaining) for _ in plan], task.truth)
            for task, plan in zip(tasks, plans, strict=True)
        ]

    def _render_lidar(self, task: _Task) -> _CleanSample:
        pipeline = self._lidars[task.spec.name]
        overrides = task.environment.overrides
        return pipeline.render(task.motion, task.time_ns, task.truth, task.T_entity_sensor, overrides)

    def _finish(self, tasks: Sequence[_Task], clean: Sequence[_CleanSample]) -> RenderedSample:
        """Add noise and labels to each environment's sample of one capture, and join them."""
        samples: list[Arrays] = []
        truths: list[Arrays] = []
        for task, each in zip(tasks, clean, strict=True):
            arrays, objects = apply_noise(task.spec, *each, task.seed)
            samples.append(arrays)
            if objects is not None:
                truths.append({"objects": objects, "labels": self._labels.take(objects)})
        return join_environments(samples), join_environments(truths) if truths else None


def _load_lidars(specs: Sequence[LidarSpec], world: World, assets: Assets) -> "dict[str, LidarPipeline]":
    from tickcam.render.rays import RayScene  # A rig of cameras need not load the ray caster.
    from tickcam.render.rays.lidar import LidarPipeline

    scene = RayScene(world, assets)
    return {spec.name: LidarPipeline(spec, scene) for spec in specs}


def _label_table(manifest: WorldManifest) -> np.ndarray:
    """Return the body of each object id. The last entry is for NOTHING, which indexes it."""
    bodies = {geom.object: geom.entity for geom in manifest.geoms}
    bodies |= {splat.object: splat.entity for splat in manifest.splats}
    bodies |= {each.object: each.label for each in manifest.deformables}
    table = np.full(max(bodies, default=0) + 2, NOTHING, np.int32)
    table[list(bodies)] = list(bodies.values())
    return table


def _check_sample_size(spec: SensorSpec, frame: WorldStateFrame, truth: bool) -> None:
    """Refuse a batch whose sample, or whose truth, could not be sent, before anything is rendered."""
    if isinstance(spec, CameraSpec):
        items = spec.intrinsics.width * spec.intrinsics.height
        item_bytes = sum(_BYTES_PER_PIXEL[name] for name in spec.outputs)
    else:
        items = len(spec.pattern.firings(spec.sweep_s, frame.time_ns).times_s)
        item_bytes = _BYTES_PER_POINT
    size = frame.environments * items * max(item_bytes, 8 if truth else 0)
    if size >= SAMPLE_BYTES_MAX:
        raise ProtocolError(
            f"A sample of {spec.name!r} in {frame.environments} environments takes {size >> 20} MB, past the "
            f"limit of {SAMPLE_BYTES_MAX >> 20} MB. Send fewer environments in each frame."
        )


def _check_references(manifest: WorldManifest) -> None:
    """Kernels check no bounds, so no index from the wire reaches them unchecked."""
    geoms = (*manifest.geoms, *manifest.shadow_geoms)
    posed: tuple[Any, ...] = (*geoms, *manifest.splats, *manifest.lights, *manifest.sensors)
    objects: tuple[Any, ...] = (*manifest.geoms, *manifest.splats, *manifest.deformables)
    shaded: tuple[Any, ...] = (*geoms, *manifest.deformables)
    if not (
        all(0 <= each.entity < len(manifest.entities) for each in posed)
        and all(0 <= each.object < 1 << 24 for each in objects)
        and all(0 <= each.material < len(manifest.materials) for each in shaded)
        and all((geom.shape == "mesh") == (geom.mesh is not None) for geom in geoms)
    ):
        raise ProtocolError("The manifest names an entity, object, material or mesh that it lacks.")
