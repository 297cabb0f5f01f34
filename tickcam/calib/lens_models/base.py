"""The interface of a lens model, and the numerical tools that the polynomial models share."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
from numpy.polynomial import Polynomial

PlanePoints = tuple[np.ndarray, np.ndarray]  # Normalized x and y: in focal lengths from the principal point.
UnitRays = tuple[np.ndarray, np.ndarray, np.ndarray]  # x, y and z of unit vectors in the optical frame.
Coefficients = tuple[float, ...]

# Distortion is inverted by Newton's method, with a first guess from a lookup table.
# It takes more than three steps only close to where the distortion folds over.
GUESS_TABLE_SIZE = 1024
NEWTON_STEPS_MAX = 12
NEWTON_TOLERANCE = 1e-10  # In focal lengths.


class LensModel(ABC):
    """Maps unit rays to the normalized image plane and back. It is constructed from its coefficients.

    Outside the model's valid region, both directions give NaN in at least one coordinate.
    """

    name: ClassVar[str]  # The value of `Intrinsics.model`.
    coefficient_names: ClassVar[tuple[str, ...]]  # In the order of `Intrinsics.distortion`.
    ros_name: ClassVar[str | None] = None  # CameraInfo's `distortion_model`, if ROS has this model.
    # Depth tends to 0 at 90 degrees from the axis, so a fisheye's distance limits and noise apply to range.
    is_fisheye: ClassVar[bool] = False

    # A GPU draws a new lens in every frame quickly if its model is a special case of this general one:
    # 1. Shift the viewpoint by `xi`, and project with `alpha`, as the double sphere model does. With
    #    `distorts_angle`, take the angle from the axis as the radius instead.
    # 2. Scale by (1 + k1 r^2 + k2 r^4 + k3 r^6 + k4 r^8) / (1 + d1 r^2 + d2 r^4 + d3 r^6).
    # 3. Add OpenCV's tangential terms `p1` and `p2`.
    # `general_terms` names the term that each coefficient is. The other terms are 0.
    general_terms: ClassVar[tuple[str, ...] | None] = None
    distorts_angle: ClassVar[bool] = False

    # True if the valid region ends at the lens's real image circle. Otherwise invalid pixels get a warning.
    has_image_circle = False

    @classmethod
    def normalize_coefficients(cls, coefficients: Coefficients) -> Coefficients:
        """Check their number, and return them as they are stored.

        A ValueError's text completes the sentence "distortion must be ...".
        """
        if len(coefficients) != len(cls.coefficient_names):
            raise ValueError(f"({', '.join(cls.coefficient_names)}) for {cls.name}")
        return coefficients

    @classmethod  # noqa: B027 - Most models take any finite values.
    def check_coefficients(cls, coefficients: Coefficients) -> None:
        """Check the range of each. A ValueError's text completes the same sentence."""

    @abstractmethod
    def to_plane(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> PlanePoints:
        """Project unit rays."""

    @abstractmethod
    def to_rays(self, x: np.ndarray, y: np.ndarray) -> UnitRays:
        """Unproject points of the normalized image plane."""


def even_polynomial(*coefficients: float) -> Polynomial:
    """Return 1 + c1 r^2 + c2 r^4 and so on."""
    terms = np.zeros(2 * len(coefficients) + 1)
    terms[::2] = (1, *coefficients)
    return Polynomial(terms)


def first_root(polynomial: Polynomial, limit: float) -> float:
    """Return the smallest positive root of a polynomial that is 1 at 0, or `limit` if that is smaller."""
    # The reversed polynomial has the reciprocal roots, and stays well conditioned if the top term is tiny.
    reciprocals = np.roots(polynomial.coef)
    return 1 / float(reciprocals.real[reciprocals.imag == 0].max(initial=1 / limit))
