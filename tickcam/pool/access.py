"""Opens the render client's one-capture interface."""

import contextlib

from tickcam.pool.channel import Channel
from tickcam.pool.client import RenderClient
from tickcam.pool.pool import Pool, open_client


def open_run(
    workers: int | Pool, mesh: str, splat: str, timeout_s: float, resources: contextlib.ExitStack
) -> tuple[RenderClient, Channel]:
    client = resources.enter_context(open_client(workers, mesh=mesh, splat=splat, timeout_s=timeout_s))
    return client, Channel(client)


def wait_for_start(client: RenderClient) -> None:
    client.wait_for_workers()
