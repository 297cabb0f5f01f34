"""A Gymnasium wrapper that adds a rig's images to the observation."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, SupportsFloat

import gymnasium
import mujoco
import numpy as np
import xxhash
from gymnasium import spaces
from msgspec.structs import replace

from tickcam.calib.camera import Camera, optics_of
from tickcam.calib.rig import Rig
from tickcam.errors import InputError
from tickcam.gym.free_camera import at_free_camera, names_free_camera
from tickcam.gym.simulation import EnvSimulation
from tickcam.pool.pool import Pool
from tickcam.runtime.arguments import RigLike, as_rig
from tickcam.runtime.samples import Frame, Samples
from tickcam.runtime.sinks import Sink
from tickcam.scene.description import SceneLike, as_scene, with_defaults
from tickcam.sim.attach import attach
from tickcam.sim.model.mjcf_cameras import mjcf_intrinsics
from tickcam.sim.model.names import find_id
from tickcam.sim.sensors import Sensors

Observation = dict[str, Any]

STATE_KEY = "state"
# The arrays of a model that an environment may edit within an episode, to move a goal or to randomise.
_APPEARANCE_FIELDS = {
    "cam": ("pos", "quat", "fovy", "intrinsic"),
    "geom": ("pos", "quat", "size", "rgba", "matid", "group", "type", "dataid"),
    "hfield": ("data",),
    "light": ("pos", "dir", "active", "ambient", "diffuse", "specular", "castshadow"),
    "mat": ("rgba", "emission", "specular", "shininess", "texid", "texrepeat"),
    "site": ("pos", "quat", "size", "rgba", "matid", "group"),
    "tendon": ("rgba", "matid", "group"),
    "tex": ("data",),
}


class Cameras(gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    """Adds calibrated cameras, and a scene around the robot, to a MuJoCo environment.

    The observation is a dictionary: the environment's own entries, or its whole observation as "state", and
    for each camera NAME (RGB), NAME_depth and NAME_range, as far as its `outputs` ask for them. Every camera
    takes a picture at every step, whatever its `rate_hz`. Workers start at the first `reset`.

    Args:
        env: An environment that holds a MuJoCo model and data, under any wrappers.
        rig: As for `attach`. `Camera(mjcf="free")` is the environment's free camera.
        scene: As for `attach`. Its `groups` and `sites` default to those that the environment draws.

    The other arguments are those of `tickcam.attach`.
    """

    def __init__(
        self,
        env: gymnasium.Env,
        rig: RigLike,
        *,
        scene: SceneLike = None,
        workers: int | Pool = 1,
        mode: str = "lockstep",
        truth: bool | Iterable[str] = False,
        mesh: str = "auto",
        splat: str = "auto",
        sinks: Iterable[Sink] = (),
        timeout_s: float = 30,
    ) -> None:
        if not isinstance(env, gymnasium.Env):
            raise InputError(
                f"env must be one gymnasium.Env, not {type(env).__name__}. Wrap each part of a vector "
                "environment on its own, and a robosuite environment in its GymWrapper first."
            )
        self._options: dict[str, Any] = {
            "workers": workers,
            "mode": mode,
            "truth": truth,
            "mesh": mesh,
            "splat": splat,
            "sinks": sinks,
            "timeout_s": timeout_s,
        }
        gymnasium.utils.RecordConstructorArgs.__init__(
            self, rig=rig, scene=scene, **self._options, _disable_deepcopy=True
        )
        gymnasium.Wrapper.__init__(self, env)
        self._rig = as_rig(rig)
        self._scene = as_scene(scene)
        self._simulation = EnvSimulation(env)
        self._sensors: Sensors | None = None
        self._appearance_hash = b""
        self._delayed: dict[str, deque[Frame]] = {}
        self._samples: Samples = {}
        self.observation_space = self._observation_space_with_images()

    @property
    def sensors(self) -> Sensors:
        """The `Sensors` that take the pictures, from the first `reset` on."""
        if self._sensors is None:
            raise InputError("The cameras start with the first episode; call reset() first.")
        return self._sensors

    @property
    def samples(self) -> Samples:
        """The frames of the last observation, with their stamps and truth, and each other sensor's newest."""
        return dict(self._samples)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        simulation = EnvSimulation(self.env)
        self._simulation = simulation
        simulation.prepare_to_draw()
        scene = with_defaults(self._scene, simulation.geom_groups, simulation.site_groups)
        world = {
            "model": simulation.model,
            "data": simulation.data,
            "rig": self._on_demand_rig(),
            "scene": scene,
        }
        if self._sensors is None:
            self._sensors = attach(**world, **self._options)
        self._samples = self._sensors.reset(seed, **world)
        self._appearance_hash = _appearance_hash(simulation.model)
        self._delayed = {name: deque([self._samples[name]]) for name in self._rig.cameras}
        return self._observation(observation), info

    def step(self, action: Any) -> tuple[Observation, SupportsFloat, bool, bool, dict[str, Any]]:
        sensors = self.sensors
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._simulation.prepare_to_draw()
        appearance_hash = _appearance_hash(self._simulation.model)
        if appearance_hash != self._appearance_hash:
            sensors.refresh()
            self._appearance_hash = appearance_hash
        self._samples |= sensors.tick()
        for name, frame in sensors.capture(list(self._rig.cameras)).items():
            self._samples[name] = self._apply_latency(name, frame)
        return self._observation(observation), reward, terminated, truncated, info

    def close(self) -> None:
        try:
            if self._sensors is not None:
                self._sensors.close()
                self._sensors = None
        finally:
            super().close()

    def _on_demand_rig(self) -> Rig:
        """Return the rig with no camera rates, so that only `capture()` renders, and "free" resolved."""
        simulation = self._simulation
        cameras = {}
        for name, camera in self._rig.cameras.items():
            if names_free_camera(camera, simulation.model):
                camera = at_free_camera(
                    camera, simulation.model, simulation.free_camera, simulation.image_size
                )
            cameras[name] = replace(camera, rate_hz=None)
        return replace(self._rig, cameras=cameras)

    def _apply_latency(self, name: str, frame: Frame) -> Frame:
        """Return the newest frame that is `latency_s` old, or else the episode's first."""
        frames = self._delayed[name]
        if frame.stamp.episode != frames[0].stamp.episode:  # A wrapper beneath this one has reset.
            frames.clear()
        frames.append(frame)
        ready_ns = frame.stamp.time_ns - round(self._rig.cameras[name].latency_s * 1e9)
        while len(frames) > 1 and frames[1].stamp.time_ns <= ready_ns:
            frames.popleft()
        return frames[0]

    def _observation(self, inner: Any) -> Observation:
        observation = (
            dict(inner) if isinstance(self.env.observation_space, spaces.Dict) else {STATE_KEY: inner}
        )
        for name, camera in self._rig.cameras.items():
            for key, output in _observation_keys(name, camera):
                image = getattr(self._samples[name], output)
                # A Box cannot contain NaN. A delayed frame is observed more than once, so each gets a copy.
                observation[key] = (
                    image.copy() if output == "rgb" else np.where(np.isnan(image), np.inf, image)
                )
        return observation

    def _observation_space_with_images(self) -> spaces.Dict:
        inner = self.env.observation_space
        model = self._simulation.model
        entries = dict(inner.spaces) if isinstance(inner, spaces.Dict) else {STATE_KEY: inner}
        replaceable = {key for key, space in entries.items() if _is_rgb_space(space)}
        for name, camera in self._on_demand_rig().cameras.items():
            shape = _image_shape(name, camera, model)
            for key, output in _observation_keys(name, camera):
                if key in entries and not (output == "rgb" and key in replaceable):
                    raise InputError(f"The observation has an entry {key!r} already; rename camera {name!r}.")
                replaceable.discard(key)
                is_rgb = output == "rgb"
                entries[key] = (
                    spaces.Box(0, 255, (*shape, 3), np.uint8)
                    if is_rgb
                    else spaces.Box(-np.inf, np.inf, shape, np.float32)
                )
        return spaces.Dict(entries)


def _observation_keys(name: str, camera: Camera) -> Iterator[tuple[str, str]]:
    """Yield the observation's key for each of a camera's outputs, and that output."""
    return ((name if output == "rgb" else f"{name}_{output}", output) for output in camera.outputs)


def _image_shape(name: str, camera: Camera, model: mujoco.MjModel) -> tuple[int, int]:
    who = f"Camera {name!r}"
    if camera.mjcf is None:
        lens = optics_of(name, camera)[0]
    else:
        lens = mjcf_intrinsics(model, find_id(model, "camera", camera.mjcf, who), camera.size, who)
    return lens.height, lens.width


def _is_rgb_space(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and space.shape[2:] == (3,)


def _appearance_hash(model: mujoco.MjModel) -> bytes:
    digest = xxhash.xxh3_128()
    for kind, fields in _APPEARANCE_FIELDS.items():
        for field in fields:
            digest.update(getattr(model, f"{kind}_{field}").ravel().data)
    return digest.digest()
