"""Launches compiled Triton kernels, in half the time that Triton takes to find each one again."""

from collections.abc import Hashable
from typing import Any

import torch

_ALIGNMENT = 16  # Triton compiles a variant for pointers and integers that are multiples of this.


class KernelLauncher:
    """For one device. The first launch with each signature goes through Triton, which picks the variant."""

    def __init__(self) -> None:
        # Each entry also holds its kernel, so that no other can take that id.
        self._variants: dict[Hashable, tuple[Any, list[Any], Any]] = {}

    def launch(self, kernel: Any, grid: tuple[int, ...], arguments: tuple, options: dict[str, Any]) -> Any:
        """Return the compiled kernel. Its constexprs must be among the `options`."""
        key = id(kernel), _signature(arguments), *options.items()
        if key in self._variants:
            compiled, constexprs, _ = self._variants[key]
            compiled[(*grid, 1, 1)](*arguments, *constexprs)
            return compiled
        parameters = kernel.params
        assert all(each.is_constexpr == (each.num >= len(arguments)) for each in parameters)
        compiled = kernel[grid](*arguments, **options)
        constexprs = [options[each.name] for each in parameters[len(arguments) :]]
        self._variants[key] = compiled, constexprs, kernel
        return compiled


def _signature(values: tuple) -> tuple:
    """Return all that Triton specializes a kernel for."""
    signature: list[object] = []
    for value in values:
        kind = type(value)
        if kind is torch.Tensor:
            signature += value.dtype, value.data_ptr() % _ALIGNMENT
        elif kind is int:
            signature += value == 1, value % _ALIGNMENT == 0, value >> 31
        elif kind is float:
            signature.append(kind)
        else:
            signature.append(_signature(value) if isinstance(value, tuple) else value)
    return tuple(signature)
