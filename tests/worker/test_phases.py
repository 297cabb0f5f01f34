"""A worker that waits for Triton is compiling or loading, and so is held to no capture's timeout."""

import pytest

pytest.importorskip("triton")

import torch
import triton
import triton.language as tl

from benchmarks.stub_device import stub_device
from tickcam.render.gpu.device import gpu_kernel
from tickcam.worker.phases import PhaseTracker


def fill(count: int, values: tl.tensor, BLOCK: tl.constexpr):
    tl.store(values + tl.arange(0, BLOCK), count)


def test_a_kernel_compiles_once_loads_in_the_next_process_and_then_only_renders(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    announced = []
    during_compile = []
    tracker = PhaseTracker(lambda: announced.append(tracker.current()[0]))
    compile_kernel = triton.compiler.compile

    def observed_compile(*arguments, **options):
        during_compile.append(tracker.current()[0])
        return compile_kernel(*arguments, **options)

    def phases_of(kernel, block=32):
        announced.clear()
        device.launch(kernel, 1, torch.empty(64), block=block)
        assert tracker.current()[0] == "rendering"
        return announced

    monkeypatch.setattr(triton.compiler, "compile", observed_compile)
    with stub_device() as device, tracker.watching_compilers():
        tracker.enter("rendering")
        kernel = gpu_kernel(fill)
        assert phases_of(kernel)[-1] == "compiling"
        assert phases_of(kernel) == []
        assert phases_of(gpu_kernel(fill))[-1] == "loading"
        with pytest.raises(triton.CompilationError):
            phases_of(kernel, block=3)
        tracker.enter("rendering")
        assert tracker.current()[0] == "rendering"
    assert len(during_compile) == 3 and "rendering" not in during_compile
