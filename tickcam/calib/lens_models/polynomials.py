"""Where a polynomial distortion folds over, and when its inverse has been found."""

import numpy as np
from numpy.polynomial import Polynomial

# Newton's method starts from a table of this many entries. Only beside a fold does it take over three steps.
TABLE_SIZE = 1024
STEPS_MAX = 12
TOLERANCE = 1e-10  # In focal lengths.


def in_squares(*coefficients: float) -> Polynomial:
    """Return 1 + c1 r^2 + c2 r^4 and so on."""
    terms = np.zeros(2 * len(coefficients) + 1)
    terms[::2] = (1, *coefficients)
    return Polynomial(terms)


def first_root(polynomial: Polynomial, limit: float) -> float:
    """Return the least positive root, up to a limit, of a polynomial that is 1 at 0."""
    # The roots of the reversed polynomial are the reciprocals, and a tiny last term cannot spoil them.
    reciprocals = np.roots(polynomial.coef)
    return 1 / float(reciprocals.real[reciprocals.imag == 0].max(initial=1 / limit))
