"""The stages that a worker keeps loaded. They are all the state it has, and any can be loaded again."""

import ctypes
import sys
from collections import OrderedDict
from collections.abc import Collection

from tickcam.render.registry import Backends
from tickcam.render.renderer import SceneRenderer
from tickcam.scene.assets import Assets
from tickcam.transport.interface import Transport
from tickcam.worker.asset_fetch import AssetDiskCache, fetch_asset, fetch_manifest

# Captures from before a refresh may still be on their way; older revisions do not come back.
REVISIONS_PER_RUN = 2
RUNS_MAX = 1024
# Less is not worth returning to the system, since the next frame must then fault its buffers in again.
RETURNED_BYTES_MIN = 8 << 20


class SceneCache:
    def __init__(self, link: Transport, backends: Backends, cache: AssetDiskCache | None) -> None:
        self._link, self._backends = link, backends
        self._asking = ""  # The run whose stage is loading.
        self._assets = Assets(lambda digest: fetch_asset(link, self._asking, digest, cache))
        self._by_run: OrderedDict[str, dict[str, SceneRenderer]] = OrderedDict()

    def find(self, run_id: str, revision: str) -> SceneRenderer | None:
        """Return the stage if this run, or another that shows the same, has loaded it."""
        if stage := self._by_run.get(run_id, {}).get(revision):
            self._by_run.move_to_end(run_id)
            return stage
        shared = next((stages[revision] for stages in self._by_run.values() if revision in stages), None)
        return shared and self._keep(run_id, revision, shared)

    def load(self, run_id: str, revision: str) -> SceneRenderer:
        self._asking = run_id
        manifest = fetch_manifest(self._link, run_id, revision)
        return self._keep(run_id, revision, SceneRenderer(manifest, self._backends, self._assets))

    def forget(self, run_ids: Collection[str]) -> None:
        for run_id in run_ids:
            self._by_run.pop(run_id, None)
        self._trim()

    def _keep(self, run_id: str, revision: str, stage: SceneRenderer) -> SceneRenderer:
        newest = [*self._by_run.pop(run_id, {}).items(), (revision, stage)]
        self._by_run[run_id] = dict(newest[-REVISIONS_PER_RUN:])
        if len(self._by_run) > RUNS_MAX:
            self._by_run.popitem(last=False)
        self._trim()
        return stage

    def _trim(self) -> None:
        in_use = {stage.digests for stages in self._by_run.values() for stage in stages.values()}
        if self._assets.evict_unused(in_use) >= RETURNED_BYTES_MIN:
            _return_freed_memory()


def _return_freed_memory() -> None:
    """glibc would keep the buffers that loading has freed, tens of megabytes that no frame needs."""
    if sys.platform == "linux" and (malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        malloc_trim(ctypes.c_size_t(0))
