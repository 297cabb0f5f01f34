"""The keys and messages of scenario control. A reply is JSON or MessagePack, as its request was."""

from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct

from tickcam.errors import InputError, suggest
from tickcam.geometry.transforms import Quat, Vec3
from tickcam.sim.model.obstacles import Obstacle

KEYS = "tickcam/sim/v1/*/*"
REQUEST_BYTES_MAX = 64 << 10

Count = Annotated[int, Meta(ge=0)]


class ScenarioRequest(Struct, frozen=True, kw_only=True):
    sensors: tuple[str, ...] | None = ()  # Whose samples the reply is to carry; None for all.


class ResetRequest(ScenarioRequest, frozen=True, kw_only=True):
    seed: Count | None = None


class RespawnRequest(ResetRequest, frozen=True, kw_only=True):
    pos: Vec3
    quat_wxyz: Quat = (1.0, 0.0, 0.0, 0.0)


class StepRequest(ScenarioRequest, frozen=True, kw_only=True):
    steps: Count = 1
    all_samples: bool = False  # Whether to send every sample, and not only each sensor's newest.


# For each verb, the branch of the keys that it is under, and its request.
VERBS: dict[str, tuple[str, type[Struct]]] = {
    "reset": ("control", ResetRequest),
    "respawn": ("control", RespawnRequest),
    "pause": ("control", ScenarioRequest),
    "resume": ("control", ScenarioRequest),
    "step": ("control", StepRequest),
    "add_obstacle": ("control", Obstacle),
    "stop": ("control", ScenarioRequest),
    "latest": ("observe", ScenarioRequest),
    "capture": ("observe", ScenarioRequest),
    "world": ("truth", ScenarioRequest),
}


def key_of(verb: str) -> str:
    return f"tickcam/sim/v1/{VERBS[verb][0]}/{verb}"


def is_json(payload: bytes) -> bool:
    """No MessagePack map starts with a byte of ASCII, or with a byte order mark."""
    return not payload or payload[0] < 0x80 or payload.startswith(b"\xef\xbb\xbf")


def read(key: str, payload: bytes) -> tuple[str, Any]:
    """Return the verb and the request. Only a whole key counts, so no wildcard reaches the truth."""
    verbs = {key_of(verb): verb for verb in VERBS}
    if key not in verbs:
        raise InputError(f"There is no request {key[:200]!r}. {suggest(key[:200], verbs)}")
    if len(payload) > REQUEST_BYTES_MAX:
        raise InputError(f"A request may take at most {REQUEST_BYTES_MAX >> 10} kB.")
    verb, kind = verbs[key], VERBS[verbs[key]][1]
    try:
        if is_json(payload):
            return verb, msgspec.json.decode(payload.decode("utf-8-sig").strip() or "{}", type=kind)
        return verb, msgspec.msgpack.decode(payload, type=kind)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise InputError(f"Bad {verb} request: {error}") from None


def plain(value: object) -> object:
    """Lets encoders take NumPy's numbers and arrays."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise InputError(f"A request cannot carry {value!r:.200}.")
