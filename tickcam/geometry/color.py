"""Colour maps for pictures of distance and intensity, each as (256, 3) RGB bytes."""

import numpy as np


def _interpolated(stops: str) -> np.ndarray:
    """Fill in between evenly spaced colours, given in hexadecimal."""
    rgb = np.frombuffer(bytes.fromhex(stops), np.uint8).reshape(-1, 3)
    levels = np.linspace(0, 255, len(rgb))
    channels = [np.interp(np.arange(256), levels, channel) for channel in rgb.T]
    return np.column_stack(channels).round().astype(np.uint8)


TURBO = _interpolated(
    "30123b 3f3e9c 4666dd 458cfd 2fb2f4 1ad4d0 22ebaa 52fa7a 8bff4b "
    "b7f735 dbe236 f5c53a fea130 f9751d e84b0c ce2d04 a91601 7a0403"
)
PLASMA = _interpolated(
    "0d0887 2f0596 4903a0 6100a7 7801a8 8e0ca4 a21d9a b42e8d c43e7f "
    "d24f71 de6164 e97257 f3854b f99a3e fdaf31 fdc627 f8df25 f0f921"
)
