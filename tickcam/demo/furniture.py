"""Furniture. Each piece stands on z = 0, centred, with its front towards -y."""

import numpy as np

from tickcam.demo import textures
from tickcam.demo.surfaces import (
    ColorSource,
    SurfaceCells,
    box,
    cells_from_grid,
    graded_divisions,
    grid,
    join,
    lathe,
    panel,
    rod,
)
from tickcam.demo.textures import BRASS, CREAM, INK, LEAF, NAVY, OAK, OCHRE, RUST, SAGE, TEAL, WALNUT, WHITE

Rng = np.random.Generator

UPRIGHT = (90, 0, 0)  # Stands a panel up to face -y.
_BOOK_COLOURS = np.array([RUST, OCHRE, TEAL, NAVY, SAGE, CREAM, WHITE, INK])


def _legs(width: float, depth: float, height: float, paint: ColorSource) -> SurfaceCells:
    leg = lathe([(0.013, 0), (0.024, height)], paint, step=0.012)
    return join(leg.moved(x * width / 2, y * depth / 2) for x in (-1, 1) for y in (-1, 1))


def sofa(seats: int, colour: np.ndarray, pillows: list[np.ndarray], rng: Rng) -> SurfaceCells:
    def pad(size: tuple[float, float, float], radius: float, shade: np.ndarray = colour) -> SurfaceCells:
        return box(size, textures.cloth(shade, rng), radius=radius, step=0.03)

    width = 0.64 * seats
    parts = [
        _legs(width + 0.15, 0.68, 0.15, WALNUT),
        pad((width + 0.04, 0.8, 0.14), 0.03).moved(z=0.21).outside((-9, -0.34, 0.2), (9, 9, 9)),
        pad((width + 0.04, 0.14, 0.5), 0.05).moved(y=0.35, z=0.5),
        *(pad((0.16, 0.84, 0.46), 0.06).moved(side * (width / 2 + 0.08), z=0.37) for side in (-1, 1)),
    ]
    for x in 0.64 * (np.arange(seats) - (seats - 1) / 2):
        parts.append(pad((0.64, 0.7, 0.16), 0.06).moved(x, -0.08, 0.36))
        parts.append(pad((0.63, 0.18, 0.44), 0.08).moved(x, 0.22, 0.64, (-12, 0, 0)))
    for side, shade in zip((-1, 1), pillows, strict=False):
        pillow = pad((0.38, 0.13, 0.36), 0.064, shade)
        parts.append(pillow.moved(side * (width / 2 - 0.24), 0.03, 0.61, (-22, 0, -18 * side)))
    return join(parts)


def vase(height: float, paint: ColorSource) -> SurfaceCells:
    profile = [(0.2, 0), (0.32, 0.15), (0.35, 0.35), (0.28, 0.58), (0.12, 0.78), (0.11, 0.9), (0.15, 1)]
    return lathe(height * np.array(profile), paint, step=0.01)


def _book(thickness: float, height: float, rng: Rng) -> SurfaceCells:
    colour = rng.choice(_BOOK_COLOURS) * rng.uniform(0.85, 1)
    band = rng.uniform(0.1, 0.3) * height

    def paint(points: np.ndarray) -> np.ndarray:
        return textures.mix(colour, CREAM, 0.8 * (np.abs(points[:, 1] - band) < 0.014))

    spine = cells_from_grid(
        grid(np.linspace(-0.5, 0.5, 6) * thickness, graded_divisions(height, 0.022)), paint
    )
    cover = panel(0.16, height, colour, 0.07)
    return join(
        [
            spine.moved(y=-0.08, rpy_deg=UPRIGHT),
            *(cover.moved(side * thickness / 2, rpy_deg=(90, 0, 90 * side)) for side in (-1, 1)),
            panel(thickness, 0.16, CREAM, 0.05).moved(z=height / 2),
        ]
    )


def _pile_of_books(count: int, rng: Rng) -> SurfaceCells:
    return join(
        _book(0.03, 0.24, rng).moved(z=0.015 + 0.03 * n, rpy_deg=(0, 90, rng.uniform(-15, 15)))
        for n in range(count)
    )


def coffee_table(rng: Rng) -> SurfaceCells:
    top = lathe(
        [(0, 0.36), (0.4, 0.36), (0.43, 0.385), (0.43, 0.4), (0, 0.4)], textures.wood(WALNUT, rng), step=0.016
    )
    things = [_pile_of_books(2, rng).moved(-0.14, -0.06), vase(0.2, WHITE).moved(0.15, 0.08)]
    return join([top, _legs(0.46, 0.46, 0.36, WALNUT), join(things).moved(z=0.4)])


def bookcase(rng: Rng) -> SurfaceCells:
    width, depth, levels = 1.0, 0.28, 0.08 + 0.36 * np.arange(6)
    parts = [box((width, depth, 0.03), textures.wood(OAK, rng)).moved(z=z) for z in levels]
    parts += [box((0.03, depth, 1.9), OAK).moved(side * (width + 0.03) / 2, z=0.95) for side in (-1, 1)]
    for z in levels[:-1] + 0.015:
        side = rng.choice((-1, 1))
        x, end = 0.01 - width / 2, rng.uniform(0, 0.25)
        while x < end:
            thickness, height = rng.uniform(0.028, 0.055), rng.uniform(0.19, 0.29)
            place = (side * (x + thickness / 2), rng.uniform(-0.04, -0.02), z + height / 2)
            parts.append(_book(thickness, height, rng).moved(*place))
            x += thickness + 0.003
        ornament = vase(rng.uniform(0.14, 0.22), rng.choice(_BOOK_COLOURS))
        parts.append(ornament.moved(side * 0.39, -0.03, z))
    return join(parts)


def sideboard(rng: Rng) -> SurfaceCells:
    carcass = box((1.6, 0.4, 0.5), textures.wood(WALNUT, rng), step=0.028).moved(z=0.43)
    parts = [_legs(1.4, 0.28, 0.18, INK), carcass.outside((-0.77, -1, 0.21), (0.77, -0.19, 0.65))]
    for x in (-0.52, 0, 0.52):
        parts.append(panel(0.5, 0.45, textures.wood(OAK, rng), 0.016).moved(x, -0.205, 0.43, UPRIGHT))
        parts.append(box((0.12, 0.016, 0.016), INK).moved(x, -0.22, 0.58))
    things = [
        vase(0.32, NAVY).moved(-0.6),
        vase(0.2, RUST).moved(-0.4, -0.05),
        _pile_of_books(3, rng).moved(0.1),
    ]
    return join([*parts, join([*things, plant(0.4, WHITE, rng).moved(0.58)]).moved(z=0.68)])


def floor_lamp() -> SurfaceCells:
    foot = lathe([(0.15, 0), (0.15, 0.025), (0, 0.025)], INK, step=0.015)
    shade = lathe(
        [(0.23, 1.3), (0.15, 1.6)],
        lambda p: textures.mix(textures.rgb(0xFFEDC2), textures.rgb(0xF2C67E), (p[:, 2] - 1.3) / 0.3),
    )
    return join([foot, rod(0.011, 1.35, BRASS), shade.glowing(0.9)])


def _leaf(length: float, rng: Rng) -> SurfaceCells:
    """Return a leaf that starts at the origin and droops along +x."""
    t, side = np.meshgrid(np.linspace(0.01, 0.99, 17), np.linspace(-1, 1, 10), indexing="ij")
    y = side * 0.27 * np.sin(np.pi * t**0.8) ** 0.8
    corners = length * np.stack([t, y, 0.3 * np.abs(y) - 0.35 * t**2], axis=-1)
    green = LEAF * rng.uniform(0.8, 1.25) * (rng.uniform(0.8, 1.3), 1, 1)
    return cells_from_grid(
        corners, lambda p: textures.mix(green * 1.35, green, np.abs(p[:, 1]) / length * 25)
    ).glowing(0.35)


def plant(height: float, pot_colour: np.ndarray, rng: Rng) -> SurfaceCells:
    profile = height * np.array([(0.09, 0), (0.125, 0.12), (0.13, 0.25), (0.115, 0.25)])
    soil = lathe(height * np.array([(0.12, 0.235), (0, 0.235)]), INK)
    parts = [lathe(profile, pot_colour, step=0.014), soil]
    leaves = int(12 + 14 * height)
    for n in range(leaves):
        stem_m = height * (0.2 + 0.55 * n / leaves)
        leaf = _leaf(height * rng.uniform(0.2, 0.27), rng).moved(
            z=stem_m, rpy_deg=(rng.uniform(-30, 30), rng.uniform(-55, -5), 0)
        )
        stem = lathe([(0.004, 0), (0.003, stem_m)], LEAF * 0.8, step=0.05)
        lean_deg = rng.uniform(8, 26) * (1 - 0.7 * n / leaves)
        parts.append(join([leaf, stem]).moved(z=0.22 * height, rpy_deg=(0, lean_deg, 137.5 * n)))
    return join(parts)


def frame(width: float, height: float, bar: float, depth: float, paint: ColorSource) -> SurfaceCells:
    """Return four bars around a centred opening in the xz plane."""
    rail, stile = box((width + 2 * bar, depth, bar), paint), box((bar, depth, height), paint)
    return join(
        piece
        for side in (-1, 1)
        for piece in (rail.moved(z=side * (height + bar) / 2), stile.moved(side * (width + bar) / 2))
    )


def picture(width: float, height: float, art: textures.ColorFunction) -> SurfaceCells:
    """Return a framed print, centred on the origin."""

    def matted(points: np.ndarray) -> np.ndarray:
        margin = (np.array([width, height]) / 2 - np.abs(points[:, :2])).min(axis=1)
        return textures.mix(art(points), WHITE, margin < 0.05)

    print_ = panel(width, height, matted, 0.011).moved(y=-0.01, rpy_deg=UPRIGHT).glowing(0.4)
    return join([print_, frame(width, height, 0.022, 0.035, INK).moved(y=-0.02)])


def curtain(width: float, height: float, colour: np.ndarray) -> SurfaceCells:
    x, z = np.meshgrid(graded_divisions(width, 0.01), graded_divisions(height, 0.08), indexing="ij")
    folds = 0.03 * np.sin(52 * x + 0.5 * np.sin(1.3 * z + 9 * x))
    return cells_from_grid(np.stack([x, folds, z + height / 2], axis=-1), colour).glowing(0.25)
