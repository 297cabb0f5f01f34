"""A camera's image size and projection."""

from msgspec import Struct
from msgspec.structs import force_setattr, replace

from tickcam.calib import validation
from tickcam.errors import InputError

# An 8K frame has 33 million pixels. Within these limits one sample stays under the message limit.
IMAGE_SIDE_MAX = 16_384
IMAGE_PIXELS_MAX = 1 << 26

# The names of each model's coefficients, in order.
COEFFICIENTS = {
    "pinhole": (),
    "plumb_bob": ("k1", "k2", "p1", "p2", "k3"),
    "rational_polynomial": ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6"),
    "equidistant": ("k1", "k2", "k3", "k4"),
    "double_sphere": ("xi", "alpha"),
    "mei": ("xi", "k1", "k2", "p1", "p2"),
}
COEFFICIENT_MAX = 1e9  # Far past any calibration's, and products of them stay finite.
TILT_MAX_RAD = 0.5

# Depth shrinks to nothing towards 90 degrees from the axis, so for these, range is the measure of distance.
FISHEYE_MODELS = ("equidistant", "double_sphere", "mei")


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
            validation.check_count(self, side, IMAGE_SIDE_MAX)
        if self.width * self.height > IMAGE_PIXELS_MAX:
            raise InputError(
                f"Intrinsics: {self.width}x{self.height} is past the limit of {IMAGE_PIXELS_MAX:,} pixels."
            )
        for focal in ("fx", "fy"):
            validation.check_number(self, focal, above=0)
        for centre in ("cx", "cy"):
            validation.check_number(self, centre)
        validation.check_choice(self, "model", COEFFICIENTS)
        validation.check_vector(self, "distortion", None)
        self._check_count()
        self._check_values()

    def _check_count(self) -> None:
        model, names, count = self.model, COEFFICIENTS[self.model], len(self.distortion)
        if model == "pinhole":
            if any(self.distortion):
                raise validation.field_error(self, "distortion", "empty for a pinhole (set model to use it)")
        elif model == "rational_polynomial" and count in (12, 14):
            if any(self.distortion[8:12]):
                wanted = "zero from the ninth to the twelfth (calibrate without OpenCV's thin prism)"
                raise validation.field_error(self, "distortion", wanted)
            if not any(self.distortion[12:]):  # The sensor's tilt.
                force_setattr(self, "distortion", self.distortion[:8])
        elif count != len(names) and (model, count) != ("plumb_bob", 4):
            raise validation.field_error(self, "distortion", f"({', '.join(names)}) for {model}")

    def _check_values(self) -> None:
        if any(abs(value) > COEFFICIENT_MAX for value in self.distortion):
            raise validation.field_error(self, "distortion", f"within the limit of {COEFFICIENT_MAX:g}")
        if any(abs(angle) > TILT_MAX_RAD for angle in self.distortion[12:]):
            raise validation.field_error(self, "distortion", f"tilted by at most {TILT_MAX_RAD:g} radians")
        if self.model == "double_sphere" and not (self.distortion[0] > -1 and 0 <= self.distortion[1] <= 1):
            raise validation.field_error(
                self, "distortion", "(xi, alpha), with xi above -1 and alpha from 0 to 1"
            )
        if self.model == "mei" and self.distortion[0] <= -1:
            raise validation.field_error(self, "distortion", "(xi, k1, k2, p1, p2), with xi above -1")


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


def at_size(intrinsics: Intrinsics, size: tuple[int, int] | None) -> Intrinsics:
    """Rescale, but keep every digit where the size is the same."""
    return intrinsics if size in (None, (intrinsics.width, intrinsics.height)) else resized(intrinsics, *size)
