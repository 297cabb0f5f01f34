"""Loads the model for each scene of a recording: the recorded one, or one that the user gives instead."""

import mujoco

from tickcam.errors import InputError, TickcamError
from tickcam.recording import records, states
from tickcam.recording.reader import Recording
from tickcam.sim.model.loading import ModelLike, as_model


class UnloadableModel(TickcamError):
    """The recording is sound, but this MuJoCo cannot load the model in it."""


class RecordedModels:
    def __init__(self, recording: Recording, override: ModelLike | None) -> None:
        self._recording = recording
        self._override = None if override is None else as_model(override)
        self._blob: records.Blob | None = None
        self._loaded: tuple[mujoco.MjModel, mujoco.MjData]

    def of(self, world: records.WorldRecord) -> tuple[mujoco.MjModel, mujoco.MjData]:
        """Return a model and its data, which stay the same objects until the recorded model changes."""
        if world.model != self._blob:
            model = self._load(world) if self._override is None else self._checked(self._override, world)
            self._loaded = (model, mujoco.MjData(model))
            self._blob = world.model
        return self._loaded

    def _load(self, world: records.WorldRecord) -> mujoco.MjModel:
        content = self._recording.blob(world.model)
        ours = mujoco.mj_versionString()
        if world.mujoco == ours:
            try:
                return mujoco.MjModel.from_binary_path("recorded.mjb", {"recorded.mjb": content})
            except (ValueError, mujoco.FatalError) as error:
                reason = f"MuJoCo cannot load it: {error}"  # It may need a plugin.
        else:
            reason = f"It was compiled by MuJoCo {world.mujoco:.20}, which alone can load it; this is {ours}."
        raise UnloadableModel(
            f"This needs the model in {self._recording.path.name}. {reason} Give its MJCF file as --model. "
            "A replay with the recorded rig and scene needs no model."
        )

    def _checked(self, model: mujoco.MjModel, world: records.WorldRecord) -> mujoco.MjModel:
        """Return the user's model, or raise if the recorded states do not fit it."""
        ours = states.state_layout(model)
        manifest = self._recording.manifest(world)
        # Each version of MuJoCo may have parts of its own; these are in all.
        for part in ("qpos", "qvel", "act", *states.INPUTS, *sorted(ours.keys() & world.layout.keys())):
            if ours.get(part, 0) != world.layout.get(part, 0):
                raise _mismatch_error(
                    world, f"{ours.get(part, 0)} values of {part}, not {world.layout.get(part, 0)}"
                )
        for body, entity in zip(range(model.nbody), manifest.entities, strict=False):
            if model.body(body).name != entity.name:
                raise _mismatch_error(
                    world, f"the body {model.body(body).name!r} in the place of {entity.name!r}"
                )
        if model.opt.timestep != manifest.timestep_s:
            raise _mismatch_error(
                world, f"a timestep of {model.opt.timestep:g} s, not {manifest.timestep_s:g}"
            )
        return model


def _mismatch_error(world: records.WorldRecord, has: str) -> InputError:
    return InputError(
        f"The model given does not fit episode {world.episode} of the recording: it has {has}. Give the one "
        f"that was recorded. If the run added bodies, give none, and use MuJoCo {world.mujoco:.20}."
    )
