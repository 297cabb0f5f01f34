"""Moves a caller's arrays between the host and the GPU, in as few transfers as can be."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from tickcam.errors import InputError
from tickcam.render.gpu.device import Device, Staging
from tickcam.scene.arrays import Arrays


class StagedArrays:
    """Groups of arrays on their way to the GPU."""

    def __init__(self, staging: Staging, groups: Mapping[str, Arrays]) -> None:
        self.staging = staging
        self._groups = {
            group: {name: staging.add(array) for name, array in arrays.items()}
            for group, arrays in groups.items()
        }

    def copies(self) -> dict[str, dict[str, torch.Tensor]]:
        """Call it once `staging` is sent. A caller who keeps one of these keeps no other memory alive."""
        copy = self.staging.device.copy
        return {
            group: {name: copy(tensor) for name, tensor in tensors.items()}
            for group, tensors in self._groups.items()
        }


def to_host(device: Device, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values with each DLPack array as NumPy's. Those on the device share one transfer."""
    tensors = {name: _tensor(name, each) for name, each in values.items() if _is_foreign_array(each)}
    on_device = {name: each for name, each in tensors.items() if each.device == device.torch_device}
    arrays = {name: each.cpu().double().numpy() for name, each in tensors.items() if name not in on_device}
    if on_device:
        joined = device.download(torch.cat([each.reshape(-1).double() for each in on_device.values()]))
        stops = itertools.accumulate(each.numel() for each in on_device.values())
        for (name, tensor), stop in zip(on_device.items(), stops, strict=True):
            arrays[name] = joined[stop - tensor.numel() : stop].reshape(tensor.shape)
    return {**values, **arrays}


def _is_foreign_array(value: Any) -> bool:
    return hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)


def _tensor(name: str, array: Any) -> torch.Tensor:
    """DLPack makes torch's stream wait for the one that is still writing the array."""
    try:
        tensor = array.detach() if isinstance(array, torch.Tensor) else torch.from_dlpack(array)
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise InputError(f"{name} must be an array that torch can read by DLPack. {error}") from None
    if tensor.is_complex():
        raise InputError(f"{name} must be an array of real numbers, not of {tensor.dtype}.")
    return tensor
