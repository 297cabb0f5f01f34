"""The gsplat back end's start-up: how it meets torch's build tools, and what it says if one is missing."""

import importlib
import os
import pkgutil
import subprocess
import sys
import sysconfig
import types
from unittest import mock

import pytest

pytest.importorskip("gsplat")
pytest.importorskip("triton")

import gsplat
import torch
from torch.utils import cpp_extension

from tests.support import sims
from tickcam.errors import BackendError
from tickcam.render.splat.gsplat import GsplatSplats, build, gpu
from tickcam.render.startup.progress import reporting_to

# It makes empty objects, and links a module that has nothing but its name.
COMPILER = f"""#!/bin/sh
for argument; do [ "$previous" = -o ] && output=$argument; previous=$argument; done
case $output in
*.o) touch $output ;;
*.so) echo '#include <Python.h>
static PyModuleDef module = {{PyModuleDef_HEAD_INIT, "gsplat_cuda"}};
PyMODINIT_FUNC PyInit_gsplat_cuda(void) {{ return PyModule_Create(&module); }}' |
    cc -x c -shared -fPIC -I{sysconfig.get_path("include")} -o $output - ;;
*) echo 12.0.0 ;;
esac
"""


@pytest.fixture
def a_gpu(monkeypatch, tmp_path):
    """Make torch report a GPU."""
    card = types.SimpleNamespace(name="NVIDIA L4", total_memory=24 * 10**9)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", {0: card}.__getitem__)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 9))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_80", "sm_90"])
    monkeypatch.setenv("TICKCAM_CACHE", str(tmp_path))


def test_without_the_extra_it_imports_and_says_what_to_install():
    script = (
        "import sys; sys.modules.update(torch=None, gsplat=None, triton=None)\n"
        "from tickcam.render.splat.gsplat import GsplatSplats; print(GsplatSplats.batch); GsplatSplats()"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert run.stdout == "16\n"
    assert "BackendError" in (last := run.stderr.splitlines()[-1]) and 'pip install ".[cuda]"' in last


def test_it_says_when_torch_has_no_cuda_or_no_gpu(a_gpu, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5")
    with pytest.raises(BackendError, match="finds none with CUDA_VISIBLE_DEVICES='5'"):
        GsplatSplats()
    monkeypatch.setattr(torch.version, "cuda", None)
    with pytest.raises(BackendError, match="Install a CUDA build of torch"):
        GsplatSplats()


@pytest.fixture
def unbuilt(a_gpu, monkeypatch, tmp_path):
    """Let the build run afresh with torch's own tools, in this process, which alone has the mock GPU."""
    nvcc = tmp_path / "bin/nvcc"
    nvcc.parent.mkdir()
    nvcc.write_text(COMPILER)
    nvcc.chmod(0o755)
    monkeypatch.setattr(cpp_extension, "CUDA_HOME", str(tmp_path))
    monkeypatch.setattr(cpp_extension, "JIT_EXTENSION_VERSIONER", cpp_extension.ExtensionVersioner())
    monkeypatch.setattr(cpp_extension, "get_compiler_abi_compatibility_and_version", lambda _: None)
    monkeypatch.setattr(build, "run_in_child", lambda name, *args, **_: pkgutil.resolve_name(name)(*args))
    names = ("gsplat.csrc", "gsplat.cuda._backend")
    before = {name: sys.modules.pop(name) for name in names if name in sys.modules}
    with mock.patch.dict(
        os.environ, CXX=str(nvcc), CUDA_HOME=str(tmp_path), TORCH_EXTENSIONS_DIR=str(tmp_path)
    ):
        yield
    for name in names:
        sys.modules.pop(name, None)
    sys.modules.update(before)


def test_torch_builds_gsplats_own_sources_with_its_own_flags_and_gsplat_takes_the_result(unbuilt, tmp_path):
    with mock.patch.object(cpp_extension, "_jit_compile") as theirs:
        importlib.import_module("gsplat.cuda._backend")
    del sys.modules["gsplat.cuda._backend"]
    steps = []
    with (
        mock.patch.object(cpp_extension, "load", wraps=cpp_extension.load) as ours,
        mock.patch.object(build, "_POLL_S", 0.01),
        reporting_to(steps.append),
    ):
        found = gpu.open_gpu()
        gpu.open_gpu()
    assert (found.device, found.model, found.gsplat_version) == ("cuda:0", "NVIDIA L4", gsplat.__version__)

    (library,) = tmp_path.glob("gsplat/*torch*sm8.9/gsplat_cuda.so")
    assert sys.modules["gsplat.cuda._backend"]._C.__spec__.origin == str(library)
    name, sources, cflags, cuda_cflags, _, includes, *_ = theirs.call_args.args
    (((our_name, our_sources), flags),) = ours.call_args_list
    assert (our_name, sorted(our_sources)) == (name, sorted(sources))
    assert (flags["extra_cflags"], flags["extra_cuda_cflags"]) == (cflags, cuda_cflags)
    assert flags["extra_include_paths"] == list(map(os.path.normpath, includes))
    assert any(step.done for step in steps) and {step.total for step in steps} == {len(sources)}


def test_a_damaged_library_says_what_to_delete(unbuilt, tmp_path):
    library = tmp_path / "gsplat" / gpu._variant() / "gsplat_cuda.so"
    library.parent.mkdir(parents=True)
    library.write_text("no library")
    with pytest.raises(BackendError, match=r"does not load.*Delete .*sm8\.9 to build it again"):
        gpu.open_gpu()


def test_a_gpu_that_cuda_lacks_is_refused(a_gpu):
    with pytest.raises(BackendError, match="There is no GPU 1"):
        GsplatSplats(gpu_index=1)


def test_triton_is_not_imported_after_mesa_where_that_would_crash():
    program = """
from tickcam.errors import BackendError
from tickcam.render import egl
from tickcam.render.splat.gsplat import gpu
context = egl.EglContext(next(each for each in egl.egl_devices() if each.is_software))
gpu._check_cuda = lambda: None
try:
    gpu.open_gpu()
except BackendError as error:
    print(error)
"""
    with sims.process("-c", program) as child:
        assert "`import triton` at the top" in child.communicate(timeout=120)[0]
