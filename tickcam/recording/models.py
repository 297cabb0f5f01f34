"""The model that goes with a part of a recording: its own, or one that the user gives in its place."""

import mujoco

from tickcam.errors import InputError, TickcamError
from tickcam.recording import records, states
from tickcam.recording.reader import Recording
from tickcam.sim.model.loading import ModelLike, as_model


class UnloadableModel(TickcamError):
    """The recording is sound, but this MuJoCo cannot load the model in it."""


class RecordedModels:
    def __init__(self, recording: Recording, override: ModelLike | None) -> None:
        self._recording, self._override = recording, None if override is None else as_model(override)
        self._blob: records.Blob | None = None
        self._loaded: tuple[mujoco.MjModel, mujoco.MjData]

    def of(self, world: records.WorldRecord) -> tuple[mujoco.MjModel, mujoco.MjData]:
        """Return a model and data of our own. They are the same objects for as long as the model is."""
        if world.model != self._blob:
            model = self._own(world) if self._override is None else self._fitting(self._override, world)
            self._blob, self._loaded = world.model, (model, mujoco.MjData(model))
        return self._loaded

    def _own(self, world: records.WorldRecord) -> mujoco.MjModel:
        content = self._recording.blob(world.model)
        if world.mujoco == (ours := mujoco.mj_versionString()):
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

    def _fitting(self, model: mujoco.MjModel, world: records.WorldRecord) -> mujoco.MjModel:
        ours, manifest = states.state_layout(model), self._recording.manifest(world)
        # Each version of MuJoCo may have parts of its own; these are in all.
        for part in ("qpos", "qvel", "act", *states.INPUTS, *sorted(ours.keys() & world.layout.keys())):
            if ours.get(part, 0) != world.layout.get(part, 0):
                raise _misfit(world, f"{ours.get(part, 0)} values of {part}, not {world.layout.get(part, 0)}")
        for body, entity in zip(range(model.nbody), manifest.entities, strict=False):
            if model.body(body).name != entity.name:
                raise _misfit(world, f"the body {model.body(body).name!r} in the place of {entity.name!r}")
        if model.opt.timestep != manifest.timestep_s:
            raise _misfit(world, f"a timestep of {model.opt.timestep:g} s, not {manifest.timestep_s:g}")
        return model


def _misfit(world: records.WorldRecord, has: str) -> InputError:
    return InputError(
        f"The model given does not fit episode {world.episode} of the recording: it has {has}. Give the one "
        f"that was recorded. If the run added bodies, give none, and use MuJoCo {world.mujoco:.20}."
    )
