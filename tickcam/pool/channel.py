"""The render client's one-capture interface."""

from dataclasses import dataclass

from tickcam.pool.client import PublishedScene, RenderClient
from tickcam.pool.dispatcher import CaptureFuture
from tickcam.sync.messages import CaptureId, WorldManifest, WorldStateFrame

Served = PublishedScene


@dataclass(frozen=True, slots=True)
class Ticket:
    future: CaptureFuture

    @property
    def id(self) -> CaptureId:
        return self.future.id

    def wait(self) -> None:
        self.future.wait()


class Channel:
    def __init__(self, client: RenderClient) -> None:
        self.client = client
        self.run_id = client.run_id
        self.dispatcher = client._dispatcher
        self.raise_warnings = client.raise_warnings
        self.close = client.close

    def serve(self, manifest: WorldManifest, assets: dict[str, bytes]) -> Served:
        return self.client.publish(manifest, assets)

    def prepare(self, frame: WorldStateFrame, served: Served) -> Ticket:
        return Ticket(*self.client.prepare(frame, served))

    def submit(self, frame: WorldStateFrame, served: Served) -> Ticket:
        ticket = self.prepare(frame, served)
        self.client.submit([ticket.future])
        return ticket
