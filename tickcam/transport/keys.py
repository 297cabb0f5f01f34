"""The protocol's keys, which every transport uses. None holds a user's text."""

import re

from tickcam.errors import ProtocolError
from tickcam.sync.messages import WorkerInfo, decode, encode

WORKER_TOKENS = "tickcam/alive/worker/*/*"
RUN_TOKENS = "tickcam/alive/run/*"


def message(kind: str, recipient: str) -> str:
    """A worker gets `frame`, `probe` and `refusal`; a run gets the other kinds."""
    return f"tickcam/{kind}/{recipient}"


def inbox(recipient: str) -> str:
    """Return the pattern of all messages to a worker or a run."""
    return message("*", recipient)


def kind_of(key: str) -> str:
    return key.split("/")[1] if "/" in key else ""


def chunk(kind: str, run_id: str, digest: str, index: int) -> str:
    """Name one piece of a `manifest`, by its revision, or of an `asset`, by its hash."""
    return f"tickcam/{kind}/{run_id}/{digest}/{index}"


def chunks_of(run_id: str) -> str:
    return f"tickcam/*/{run_id}/*/*"


def parse_chunk(key: str) -> tuple[str, str, int]:
    """Return the kind, the digest and the index."""
    parts = re.fullmatch(r"tickcam/(manifest|asset)/[^/]+/([0-9a-f]{64})/([0-9]{1,9})", key)
    if not parts:
        raise ProtocolError("Manifests and assets are served by their SHA-256 and a chunk number.")
    return parts[1], parts[2], int(parts[3])


def run_token(run_id: str) -> str:
    return f"tickcam/alive/run/{run_id}"


def worker_token(worker: str, info: WorkerInfo) -> str:
    """The key carries the `WorkerInfo`, so a pool can admit or refuse a worker as soon as it appears."""
    return f"tickcam/alive/worker/{worker}/{encode(info).hex()}"


def parse_worker_token(key: str) -> tuple[str, WorkerInfo]:
    parts = re.fullmatch(r"tickcam/alive/worker/([\w.-]{1,80})/((?:[0-9a-f]{2})+)", key)
    if not parts:
        raise ProtocolError(f"Malformed worker token {key[:200]!r}.")
    return parts[1], decode(bytes.fromhex(parts[2]), WorkerInfo)
