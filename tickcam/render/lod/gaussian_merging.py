"""Agglomerative clustering of a block of Gaussians: neighbours are merged in pairs, by their moments.

Each level doubles the *cell*, the length that a pixel spans, and merges the pairs whose estimated error in
such a picture is small, the least first. The result is a binary tree whose leaves are the block's Gaussians;
merge m makes node `leaves + m`.
"""

import math
from typing import NamedTuple

import numpy as np

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import inline, kernel
from tickcam.render.kernels.simd import LANES, Vector
from tickcam.render.kernels.vec3 import as_vec3, dot, rotate, scaled
from tickcam.render.splat.pixel_filter import OPACITY_MAX

BLOCK = 1 << 15  # The most leaves of a tree, so that a node's number fits 16 bits.
LEVELS = 32

NODE = np.dtype(
    [
        ("mean", "f8", 3),
        ("covariance", "f8", (3, 3)),
        ("color", "f8", 3),
        # Opacity times area, summed over the node's leaves, as `_mass` combines it with a dilation.
        ("mass_terms", "f8", 3),
    ]
)

_WINDOW = 40  # How many of the next candidates, in Morton order, one may merge with.
_CONTRAST_WINDOW = 16  # To each side.
_ROUNDS_MAX = 16  # For each level. A round at most halves the nodes.
_THICKNESS = 0.25  # As a variance over an area: discs that are stacked hide each other, however thin.

# In cells.
_DILATION = 0.05  # The standard deviation that 3DGS's dilation adds, at a focal length of about 140 px.
_BLUR_VARIANCE = 1.0  # The error is that of pictures which are blurred by this.
_SIZE_MAX = 4.0  # The root of the trace of a merged Gaussian's covariance, with the blur.

# A change of shape shows by the squared contrast with what lies behind: this multiple of the local one,
# plus a constant for a background that is not known.
_CONTRAST_GAIN = 2.0
_CONTRAST_MIN = 0.1

# The rows of the float32 table of candidates, which is in units of the cell and includes the blur.
_MEAN = 0
_VARIANCES = 3  # xx, yy, zz.
_COVARIANCES = 6  # yz, zx, xy.
_COLOR = 9
_MASS = 12
_VISIBLE_MASS = 13  # The mass, less what the node hides of itself.
_INVERSE_AREA = 14
_LOG_DETERMINANT = 15
_ROWS = 16
_STRIDE = BLOCK + 2 * _WINDOW + LANES  # Candidate n is in column `_WINDOW + n`.


class MergeTree(NamedTuple):
    children: np.ndarray  # (merges, 2) uint16.
    levels: np.ndarray  # (merges,) uint8, ascending.


@inline
def _area(covariance: np.ndarray, blur: float) -> float:
    """Return the root of a covariance's second invariant, which stands for its mean projected area."""
    xx = covariance[0, 0] + blur
    yy = covariance[1, 1] + blur
    zz = covariance[2, 2] + blur
    crossed = covariance[1, 2] ** 2 + covariance[2, 0] ** 2 + covariance[0, 1] ** 2
    return math.sqrt(max(xx * yy + yy * zz + zz * xx - crossed, 0.0))


@inline
def _mass(node: np.void, dilation: float) -> float:
    """Return opacity times area, summed over the leaves after the variance `dilation` is added to each."""
    terms = node["mass_terms"]
    return math.sqrt(terms[0] ** 2 + (terms[1] ** 2 + terms[2] ** 2 * dilation) * dilation)


@kernel
def write_leaves(
    means: np.ndarray,
    quats_wxyz: np.ndarray,
    scales: np.ndarray,
    opacities: np.ndarray,
    colors: np.ndarray,
    nodes: np.ndarray,
) -> None:
    """Fill the first nodes with Gaussians."""
    for n in range(len(means)):
        node = nodes[n]
        covariance = node["covariance"]
        covariance[:] = 0.0
        xyz = as_vec3(quats_wxyz[n, 1:])
        length = math.sqrt(np.float64(quats_wxyz[n, 0]) ** 2 + dot(xyz, xyz))
        per_length = 1 / length if length > 0 else 0.0
        for k, unit in enumerate(((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))):
            node["mean"][k] = means[n, k]
            node["color"][k] = colors[n, k]
            axis = scaled(rotate(quats_wxyz[n, 0] * per_length, scaled(xyz, per_length), unit), scales[n, k])
            for i in range(3):
                for j in range(3):
                    covariance[i, j] += axis[i] * axis[j]
        trace = covariance[0, 0] + covariance[1, 1] + covariance[2, 2]
        node["mass_terms"][0] = opacities[n] * _area(covariance, 0.0)
        node["mass_terms"][1] = opacities[n] * math.sqrt(2 * trace)
        node["mass_terms"][2] = opacities[n] * math.sqrt(3)


@inline
def _overlap(a: np.void, b: np.void, dilation: float, scratch: np.ndarray) -> float:
    """Estimate the integral of the product of two nodes' alphas in a picture, over all directions of view."""
    squared_distance = 0.0
    spread = 0.0
    for i in range(3):
        offset = a["mean"][i] - b["mean"][i]
        squared_distance += offset * offset
        for j in range(3):
            scratch[i, j] = a["covariance"][i, j] + b["covariance"][i, j]
            spread += offset * scratch[i, j] * (a["mean"][j] - b["mean"][j])
    area = _area(scratch, 2 * dilation)
    spread += _THICKNESS * area * squared_distance
    nearness = math.exp(-0.5 * squared_distance**2 / spread) if spread > 0 else 1.0
    mass_a = min(_mass(a, dilation), _area(a["covariance"], dilation))
    mass_b = min(_mass(b, dilation), _area(b["covariance"], dilation))
    return nearness * mass_a * mass_b / area


@inline
def _merge(a: np.void, b: np.void, cell: float, merged: np.void) -> tuple[float, float]:
    """Match the moments and the joint coverage of two nodes. Return the second's share, and the opacity."""
    dilation = (_DILATION * cell) ** 2
    mass_a = _mass(a, dilation)
    mass_b = _mass(b, dilation)
    q = mass_b / (mass_a + mass_b)
    p = 1 - q
    unhidden = 1 - _overlap(a, b, dilation, merged["covariance"]) / (mass_a + mass_b)
    for i in range(3):
        merged["mean"][i] = p * a["mean"][i] + q * b["mean"][i]
        merged["color"][i] = p * a["color"][i] + q * b["color"][i]
        merged["mass_terms"][i] = unhidden * (a["mass_terms"][i] + b["mass_terms"][i])
        for j in range(3):
            spread = p * q * (a["mean"][i] - b["mean"][i]) * (a["mean"][j] - b["mean"][j])
            merged["covariance"][i, j] = p * a["covariance"][i, j] + q * b["covariance"][i, j] + spread
    # A node denser than the cap hides no more, and would outweigh its neighbours in later merges.
    opacity = _mass(merged, dilation) / _area(merged["covariance"], dilation)
    for i in range(3):
        merged["mass_terms"][i] *= min(OPACITY_MAX / opacity, 1.0)
    return q, min(opacity, OPACITY_MAX)


@inline
def _determinant(variances: tuple, covariances: tuple) -> Vector:
    xx, yy, zz = variances
    yz, zx, xy = covariances
    return xx * (yy * zz - yz * yz) + xy * (yz * zx * 2.0 - xy * zz) - yy * zx * zx


@inline
def _write_candidate(node: np.void, cell: float, column: np.ndarray) -> None:
    covariance = node["covariance"]
    per_area = 1 / cell**2
    for i in range(3):
        column[_MEAN + i] = node["mean"][i] / cell
        column[_VARIANCES + i] = covariance[i, i] * per_area + _BLUR_VARIANCE
        column[_COVARIANCES + i] = covariance[(i + 1) % 3, (i + 2) % 3] * per_area
        column[_COLOR + i] = node["color"][i]
    mass = _mass(node, (_DILATION * cell) ** 2) * per_area
    area = _area(covariance, _BLUR_VARIANCE * cell**2) * per_area
    column[_MASS] = mass
    column[_VISIBLE_MASS] = mass * area / (area + mass)
    column[_INVERSE_AREA] = 1 / area
    variances = column[_VARIANCES], column[_VARIANCES + 1], column[_VARIANCES + 2]
    covariances = column[_COVARIANCES], column[_COVARIANCES + 1], column[_COVARIANCES + 2]
    column[_LOG_DETERMINANT] = math.log(_determinant(variances, covariances))


@inline
def _load(table: np.ndarray, row: int, at: int) -> Vector:
    return simd.load(table, row * _STRIDE + at, LANES)


@inline
def _difference3(table: np.ndarray, row: int, a: int, b: int) -> tuple:
    return (
        _load(table, row, a) - _load(table, row, b),
        _load(table, row + 1, a) - _load(table, row + 1, b),
        _load(table, row + 2, a) - _load(table, row + 2, b),
    )


@inline
def _mix(table: np.ndarray, row: int, a: int, b: int, q: Vector) -> Vector:
    first = _load(table, row, a)
    return first + q * (_load(table, row, b) - first)


@inline
def _local_contrast(table: np.ndarray, at: int) -> Vector:
    """Return the mean squared difference in colour between eight candidates and those about them."""
    total = simd.full(1e-20, LANES)
    contrast = simd.full(0.0, LANES)
    for other in range(at - _CONTRAST_WINDOW, at + _CONTRAST_WINDOW + 1):
        x, y, z = _difference3(table, _MEAN, at, other)
        red, green, blue = _difference3(table, _COLOR, at, other)
        distance = (x * x + y * y + z * z) * 0.25 + 1.0  # Weights fall off past two cells.
        weight = _load(table, _VISIBLE_MASS, other) / (distance * distance)
        total += weight
        contrast += weight * (red * red + green * green + blue * blue)
    return contrast / total


@inline
def _merge_error(table: np.ndarray, a: int, b: int, contrast: Vector) -> Vector:
    """Estimate the squared error, summed over pixels, of merging each of eight pairs of candidates."""
    mass_b = _load(table, _MASS, b)
    q = mass_b / (_load(table, _MASS, a) + mass_b)
    pq = q - q * q
    x, y, z = _difference3(table, _MEAN, a, b)
    xx = _mix(table, _VARIANCES, a, b, q) + pq * x * x
    yy = _mix(table, _VARIANCES + 1, a, b, q) + pq * y * y
    zz = _mix(table, _VARIANCES + 2, a, b, q) + pq * z * z
    yz = _mix(table, _COVARIANCES, a, b, q) + pq * y * z
    zx = _mix(table, _COVARIANCES + 1, a, b, q) + pq * z * x
    xy = _mix(table, _COVARIANCES + 2, a, b, q) + pq * x * y
    # Runnalls's bound on the Kullback-Leibler divergence, as a dissimilarity from 0 to 1.
    growth = simd.log(_determinant((xx, yy, zz), (yz, zx, xy))) - _mix(table, _LOG_DETERMINANT, a, b, q)
    growth = simd.maximum(growth, 0.0)
    unlike = growth / (growth + pq * 2.0)
    red, green, blue = _difference3(table, _COLOR, a, b)
    colors = red * red + green * green + blue * blue
    visible_a = _load(table, _VISIBLE_MASS, a)
    visible_b = _load(table, _VISIBLE_MASS, b)
    reduced = visible_a * visible_b / (visible_a + visible_b)
    inverse_areas = _load(table, _INVERSE_AREA, a) + _load(table, _INVERSE_AREA, b)
    # The moments keep the shape to second order, but the difference in colour is lost at the first.
    error = reduced * reduced * inverse_areas * unlike * (colors + contrast * unlike)
    compact = (xx + yy + zz < _SIZE_MAX**2) & (x * x + y * y + z * z < (2 * _SIZE_MAX) ** 2)
    return simd.where(compact, error, np.inf)


@inline
def _find_partners(table: np.ndarray, count: int, errors: np.ndarray, partners: np.ndarray) -> None:
    """Find for each candidate the best of the next few."""
    for first in range(0, count, LANES):
        least = simd.full(np.inf, LANES)
        best = simd.full(0, LANES)
        contrast = _local_contrast(table, _WINDOW + first) * _CONTRAST_GAIN + _CONTRAST_MIN
        for step in range(1, _WINDOW + 1):
            partner = simd.arange(LANES) + (first + step)
            error = _merge_error(table, _WINDOW + first, _WINDOW + first + step, contrast)
            better = (error < least) & (partner < count)
            least = simd.where(better, error, least)
            best = simd.where(better, partner, best)
        simd.store(errors, first, least)
        simd.store(partners, first, best)


@kernel
def build_tree(nodes: np.ndarray, leaves: int, cell: float, error_max: float, tree: MergeTree) -> int:
    """Merge the leaves, which are in Morton order, from a cell of `cell` on. Return the number of merges."""
    table = np.zeros((_ROWS, _STRIDE), np.float32)
    errors = np.empty(leaves + LANES, np.float32)
    partners = np.empty(leaves + LANES, np.int32)
    places = np.empty(leaves, np.int64)  # Of each candidate in `roots`.
    roots = np.arange(leaves)  # The nodes that have no parent yet, and -1 in the place of the others.
    merges = 0
    for level in range(LEVELS):
        for _ in range(_ROUNDS_MAX):
            roots = roots[roots >= 0]
            count = 0
            for place, root in enumerate(roots):
                covariance = nodes[root]["covariance"]
                if covariance[0, 0] + covariance[1, 1] + covariance[2, 2] < (_SIZE_MAX * cell) ** 2:
                    _write_candidate(nodes[root], cell, table[:, _WINDOW + count])
                    places[count] = place
                    count += 1
            table[_VISIBLE_MASS, _WINDOW + count : _WINDOW + count + _WINDOW] = 0
            _find_partners(table, count, errors, partners)
            cheap = np.flatnonzero(errors[:count] < error_max)
            before = merges
            for candidate in cheap[np.argsort(errors[cheap])]:
                first = places[candidate]
                second = places[partners[candidate]]
                a = roots[first]
                b = roots[second]
                if 0 <= a < leaves + before and 0 <= b < leaves + before:
                    share, _ = _merge(nodes[a], nodes[b], cell, nodes[leaves + merges])
                    tree.children[merges, 0] = a
                    tree.children[merges, 1] = b
                    tree.levels[merges] = level
                    roots[first] = leaves + merges if share <= 0.5 else -1
                    roots[second] = -1 if share <= 0.5 else leaves + merges
                    merges += 1
            if (merges - before) * 32 <= count:  # Another round would gain too little.
                break
        cell *= 2
    return merges


@kernel
def replay_tree(
    nodes: np.ndarray, cell: float, tree: MergeTree, sh: np.ndarray, opacities: np.ndarray
) -> None:
    """Fill the nodes after the leaves, with their harmonics (nodes, 3 K) and their opacities."""
    leaves = len(nodes) - len(tree.levels)
    for merge, level in enumerate(tree.levels):
        a = tree.children[merge, 0]
        b = tree.children[merge, 1]
        node = leaves + merge
        share, opacities[node] = _merge(nodes[a], nodes[b], cell * 2.0**level, nodes[node])
        for term in range(sh.shape[1]):
            sh[node, term] = sh[a, term] + share * (sh[b, term] - sh[a, term])
