"""`tickcam worker`: one render worker for a pool that may be on another host."""

from pathlib import Path
from typing import Annotated

from typer import Option

from tickcam.cli.options import MeshOption, SplatOption


def worker(
    connect: Annotated[
        str, Option(metavar="ENDPOINT", help="The pool's endpoint, such as tcp/sim-host:7447.")
    ],
    mesh: MeshOption = "auto",
    splat: SplatOption = "auto",
    zenoh_config: Annotated[Path | None, Option(metavar="FILE", help="Zenoh's JSON5, for TLS.")] = None,
    cache_mb: Annotated[int, Option(metavar="N", min=0, help="The cap on assets kept on disk.")] = 4096,
    wait: Annotated[
        float, Option(metavar="SECONDS", min=0, help="Give up after so long with no pool.")
    ] = 600,
) -> None:
    """Render for a pool, on this host or another. It needs none of the run's files."""
    from tickcam.transport.zenoh import read_zenoh_config
    from tickcam.worker.process import WorkerOptions, run_worker

    options = WorkerOptions(
        endpoint=connect,
        mesh=mesh,
        splat=splat,
        zenoh_config=read_zenoh_config(zenoh_config),
        wait_s=wait,
        cache_bytes=cache_mb << 20,
    )
    run_worker(options)
