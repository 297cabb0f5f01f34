"""Which workers may render for a run: those whose pictures cannot be told from the others'."""

from tickcam.sync.messages import PROTOCOL_VERSION, RendererIdentity, WorkerInfo
from tickcam.version import RENDERER_VERSION


class WorkerAdmission:
    """The first worker accepted sets the renderer for good."""

    def __init__(self) -> None:
        self.renderer: RendererIdentity | None = None
        self._hardware: set[str] = set()

    def objection(self, info: WorkerInfo) -> str | None:
        """Return why a worker may not join, or None if it may."""
        theirs, ours = info.renderer, self.renderer
        if info.protocol != PROTOCOL_VERSION:
            return (
                f"it speaks protocol version {info.protocol} and the run speaks {PROTOCOL_VERSION}; "
                "install the same tickcam on both hosts"
            )
        if theirs.name == "tickcam" and theirs.version != RENDERER_VERSION:
            return (
                f"it has renderer version {theirs.version} and the run has {RENDERER_VERSION}; "
                "install the same tickcam on both hosts"
            )
        if ours and _software(theirs) != _software(ours):
            return (
                f"its renderer is {_software(theirs)} and the run's is {_software(ours)}; "
                "give every worker the same version and the same back ends"
            )
        return None

    def admit(self, worker: str, info: WorkerInfo) -> str | None:
        """Record an accepted worker, and return a warning if it is the first with unlike hardware."""
        self.renderer = self.renderer or info.renderer
        known, hardware = set(self._hardware), info.renderer.hardware
        self._hardware.add(hardware)
        if not known or hardware in known:
            return None
        return (
            f"Worker {worker} renders on {hardware}, and others on {', '.join(sorted(known))}. "
            "The same state may give slightly different bytes, depending on which worker draws it."
        )


def _software(renderer: RendererIdentity) -> str:
    return f"{renderer.name} {renderer.version} ({renderer.backends})"
