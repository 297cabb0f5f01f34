"""Runs Triton kernels on the CPU under Triton's interpreter, more strictly than a GPU would.

Each load and store must be aligned and lie inside a tensor that the kernel was given. New memory holds
garbage, and arguments must be of the types that Triton's launcher takes.
"""

import contextlib
import dataclasses
import functools
import operator
import os
import weakref
from unittest import mock

import numpy as np
import torch
import triton
import triton.language as tl
from triton.runtime import interpreter

from tickcam.render.backend import Layer
from tickcam.render.gpu.device import Device, Staging
from tickcam.render.gpu.layers import GpuLayer, GpuViews
from tickcam.render.view_batch import EnvironmentBatch, ViewBatch

# The interpreter's time goes by operations, not by lanes. An item may have 64 lanes, of Triton's 2^20.
_BLOCK_MAX = 1 << 14
_GARBAGE = 0xFE  # As a float or a signed integer, it is very negative.


def _tensors(values):
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, tuple):
            yield from _tensors(value)
        else:
            assert value is None or isinstance(value, int | float), f"A GPU takes no {type(value)}."


@functools.cache
def _interpreted(function):
    """Triton reads TRITON_INTERPRET when it decorates a function, so each is decorated again as it is used.

    The functions themselves stay compilable, and one process can test both ways in any order.
    """
    with mock.patch.dict(os.environ, TRITON_INTERPRET="1"):
        return triton.jit(function)


def _call_helper(helper, *arguments, **keywords):
    return _interpreted(helper.fn).rewrite()(*arguments, **keywords)


def _giving_tensors(method):
    """Triton 3.8's interpreter, unlike its compiler, leaves `constant * tensor` wrapped as a constant."""

    def apply(constant, other):
        result = method(constant, other)
        return result.value if isinstance(result.value, tl.tensor) else result

    return apply


_OPERATORS = "add sub mul truediv floordiv mod and or xor lshift rshift lt le gt ge eq ne"
_CONSTANT_OPERATORS = {
    f"__{name}__": _giving_tensors(getattr(tl.constexpr, f"__{name}__")) for name in _OPERATORS.split()
}


def _binary_op(builder, lhs, rhs, op, original=interpreter.InterpreterBuilder.binary_op):
    """The interpreter gives a comparison its operands' type, so broadcasting a scalar one gives no mask."""
    result = original(builder, lhs, rhs, op)
    return interpreter.TensorHandle(result.data, tl.int1) if result.data.dtype == bool else result


def _memoized(function, key_of):
    results = {}

    def call(*arguments):
        key = key_of(*arguments)
        if key not in results:
            results[key] = function(*arguments)
        return results[key]

    return call


def _attributes_from(constructor, key_of):
    """Return a function that gives the attributes that a constructor sets, and runs it once for each key."""

    def attributes(*arguments):
        blank = object.__new__(constructor)
        initialize(blank, *arguments)
        return vars(blank)

    initialize = constructor.__init__
    return _memoized(attributes, key_of)


# Half of the interpreter's time would go into working out the same few types again.
_numpy_dtype = _memoized(interpreter._get_np_dtype, lambda kind: kind.name)
_tensor_attributes = _attributes_from(tl.tensor, lambda _, kind: kind.name)
_block_attributes = _attributes_from(
    tl.block_type, lambda kind, shape: (kind.name, *map(operator.index, shape))
)


def _initialize_tensor(tensor, handle, type):
    vars(tensor).update(_tensor_attributes(None, type), handle=handle)


def _initialize_block_type(block, element_ty, shape):
    vars(block).update(_block_attributes(element_ty, shape))


@contextlib.contextmanager
def _bounds_checked(tensors):
    starts = np.array([0, *(tensor.data_ptr() for tensor in tensors)], np.uint64)
    stops = starts + np.array([0, *(tensor.nbytes for tensor in tensors)], np.uint64)
    order = np.argsort(starts)
    starts, stops = starts[order], np.maximum.accumulate(stops[order])
    builder = interpreter.interpreter_builder

    def checked(name, pointers_at, mask_at):
        original = getattr(builder, name)

        def access(*arguments, **keywords):
            pointers, mask = arguments[pointers_at].data, arguments[mask_at].data
            used = pointers if mask.all() else pointers[np.broadcast_to(mask, pointers.shape)]
            item_bytes = _numpy_dtype(arguments[pointers_at].get_element_ty()).itemsize
            assert not int(np.bitwise_or.reduce(used, None)) % item_bytes, (
                f"{name}: an address is misaligned."
            )
            if used.size and used.max() >= stops[np.searchsorted(starts, used.min(), "right") - 1]:
                outside = used >= stops[np.searchsorted(starts, used, "right") - 1]
                assert not outside.any(), f"{name}: {outside.sum()} addresses lie in no tensor."
            return original(*arguments, **keywords)

        return access

    accesses = {"create_masked_load": (0, 1), "create_masked_store": (0, 2), "create_atomic_rmw": (1, 3)}
    # Outside debug mode, the checks for overflow are worked out and then ignored.
    options = dataclasses.replace(builder.options, sanitize_overflow=False)
    with mock.patch.multiple(builder, options=options, **{n: checked(n, *at) for n, at in accesses.items()}):
        yield


class InterpretedDevice(Device):
    """With `block_max=None`, programs are as small as on a GPU, which is slow."""

    def __init__(self, block_max=_BLOCK_MAX):
        super().__init__("cpu")
        self.block_max = block_max
        self._constants = weakref.WeakValueDictionary()  # A kernel may find their addresses in a table.

    def empty(self, shape, dtype):
        tensor = super().empty(shape, dtype)
        if tensor.numel():
            tensor.view(-1).view(torch.uint8).fill_(_GARBAGE)
        return tensor

    def constant(self, array):
        tensor = super().constant(array)
        self._constants[id(tensor)] = tensor
        return tensor

    def block_size(self, count, preferred):
        return min(triton.next_power_of_2(max(count, 1)), self.block_max) if self.block_max else preferred

    def run_kernel(self, kernel, grid, arguments, options):
        tensors = list(_tensors((*arguments, *options.values())))
        assert all(tensor.is_contiguous() for tensor in tensors)
        core = interpreter._patch_lang(tl.sum.fn)  # What Triton's own helpers call; it would stay patched.
        try:
            with (
                np.errstate(all="ignore"),
                mock.patch.object(triton.JITFunction, "__call__", _call_helper),
                mock.patch.multiple(tl.constexpr, **_CONSTANT_OPERATORS),
                mock.patch.object(tl.tensor, "__init__", _initialize_tensor),
                mock.patch.object(tl.block_type, "__init__", _initialize_block_type),
                mock.patch.object(interpreter.InterpreterBuilder, "binary_op", _binary_op),
                mock.patch.object(interpreter, "_get_np_dtype", _numpy_dtype),
                _bounds_checked([*tensors, *self._constants.values()]),
            ):
                _interpreted(kernel.fn).run(*arguments, grid=grid, warmup=False, **options)
        finally:
            core.restore()


def staged_views(device, world, views):
    """Return the views on the device, and their staging buffer, which has not been sent."""
    staging = Staging(device)
    return GpuViews(ViewBatch.of_views(views, EnvironmentBatch.of_world(world)), staging), staging


def to_device(device, layers):
    rgb = np.concatenate([layer.rgb.reshape(-1, 3) for layer in layers])
    depth = np.concatenate([layer.depth.ravel() for layer in layers])
    objects = np.concatenate([layer.objects.ravel() for layer in layers])
    return GpuLayer(*map(device.constant, (rgb, depth, objects)))


def split_pixels(views, tensor):
    """Return an image for each view, from a tensor whose first axis is their pixels."""
    parts = np.split(tensor.numpy().copy(), views.first_pixels[1:-1])
    shapes = views.host.rects[:, :1:-1].tolist()
    return [part.reshape(*shape, *part.shape[1:]) for part, shape in zip(parts, shapes, strict=True)]


def to_host(views, layer):
    planes = zip(*(split_pixels(views, tensor) for tensor in layer), strict=True)
    return [Layer(rgb=rgb, depth=depth, objects=objects) for rgb, depth, objects in planes]
