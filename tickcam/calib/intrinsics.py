"""A camera's image size and projection."""

from msgspec import Struct
from msgspec.structs import force_setattr, replace

from tickcam.calib import fields
from tickcam.errors import InputError

# An 8K frame has 33 million pixels. Within these limits one sample stays under the message limit.
IMAGE_SIDE_MAX = 16_384
IMAGE_PIXELS_MAX = 1 << 26


class Intrinsics(Struct, frozen=True, kw_only=True):
    """A projection in pixels. Pixel centres lie on integers: a centred camera has cx = (width - 1) / 2."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    model: str = "pinhole"
    distortion: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        for side in ("width", "height"):
            value = getattr(self, side)
            if not (fields.is_number(value) and 1 <= value <= IMAGE_SIDE_MAX and value == int(value)):
                raise fields.refusal(self, side, f"a whole number from 1 to {IMAGE_SIDE_MAX}")
            force_setattr(self, side, int(value))
        if self.width * self.height > IMAGE_PIXELS_MAX:
            raise InputError(
                f"Intrinsics: {self.width}x{self.height} is past the limit of {IMAGE_PIXELS_MAX:,} pixels."
            )
        for focal in ("fx", "fy"):
            fields.check_number(self, focal, above=0)
        for centre in ("cx", "cy"):
            fields.check_number(self, centre)
        fields.check_choice(self, "model", ("pinhole",))
        fields.check_vector(self, "distortion", None)
        if any(self.distortion):
            raise fields.refusal(self, "distortion", "empty for a pinhole")


def resized(intrinsics: Intrinsics, width: int, height: int) -> Intrinsics:
    """Return the same field of view on another pixel grid. The image's edges, at -0.5, stay in place."""
    sx, sy = width / intrinsics.width, height / intrinsics.height
    return replace(
        intrinsics,
        width=width,
        height=height,
        fx=intrinsics.fx * sx,
        fy=intrinsics.fy * sy,
        cx=(intrinsics.cx + 0.5) * sx - 0.5,
        cy=(intrinsics.cy + 0.5) * sy - 0.5,
    )
