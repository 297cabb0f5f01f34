"""Procedural furniture. Each piece is centred, stands on z = 0, and faces -y."""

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

UPRIGHT = (90, 0, 0)  # Roll, pitch and yaw that stand a panel up, facing -y.
_BOOK_COLORS = np.array([RUST, OCHRE, TEAL, NAVY, SAGE, CREAM, WHITE, INK])


def _legs(width: float, depth: float, height: float, texture: ColorSource) -> SurfaceCells:
    leg = lathe([(0.013, 0), (0.024, height)], texture, step=0.012)
    return join(leg.transformed(x * width / 2, y * depth / 2) for x in (-1, 1) for y in (-1, 1))


def sofa(seats: int, color: np.ndarray, pillows: list[np.ndarray], rng: Rng) -> SurfaceCells:
    def cushion(size: tuple[float, float, float], radius: float, shade: np.ndarray = color) -> SurfaceCells:
        return box(size, textures.cloth(shade, rng), radius=radius, step=0.03)

    width = 0.64 * seats
    parts = [
        _legs(width + 0.15, 0.68, 0.15, WALNUT),
        cushion((width + 0.04, 0.8, 0.14), 0.03).transformed(z=0.21).without_box((-9, -0.34, 0.2), (9, 9, 9)),
        cushion((width + 0.04, 0.14, 0.5), 0.05).transformed(y=0.35, z=0.5),
        *(
            cushion((0.16, 0.84, 0.46), 0.06).transformed(side * (width / 2 + 0.08), z=0.37)
            for side in (-1, 1)
        ),
    ]
    for x in 0.64 * (np.arange(seats) - (seats - 1) / 2):
        parts.append(cushion((0.64, 0.7, 0.16), 0.06).transformed(x, -0.08, 0.36))
        parts.append(cushion((0.63, 0.18, 0.44), 0.08).transformed(x, 0.22, 0.64, (-12, 0, 0)))
    for side, shade in zip((-1, 1), pillows, strict=False):
        pillow = cushion((0.38, 0.13, 0.36), 0.064, shade)
        parts.append(pillow.transformed(side * (width / 2 - 0.24), 0.03, 0.61, (-22, 0, -18 * side)))
    return join(parts)


def vase(height: float, texture: ColorSource) -> SurfaceCells:
    profile = [(0.2, 0), (0.32, 0.15), (0.35, 0.35), (0.28, 0.58), (0.12, 0.78), (0.11, 0.9), (0.15, 1)]
    return lathe(height * np.array(profile), texture, step=0.01)


def _book(thickness: float, height: float, rng: Rng) -> SurfaceCells:
    color = rng.choice(_BOOK_COLORS) * rng.uniform(0.85, 1)
    band = rng.uniform(0.1, 0.3) * height

    def texture(points: np.ndarray) -> np.ndarray:
        return textures.mix(color, CREAM, 0.8 * (np.abs(points[:, 1] - band) < 0.014))

    spine = cells_from_grid(
        grid(np.linspace(-0.5, 0.5, 6) * thickness, graded_divisions(height, 0.022)), texture
    )
    cover = panel(0.16, height, color, 0.07)
    return join(
        [
            spine.transformed(y=-0.08, rpy_deg=UPRIGHT),
            *(cover.transformed(side * thickness / 2, rpy_deg=(90, 0, 90 * side)) for side in (-1, 1)),
            panel(thickness, 0.16, CREAM, 0.05).transformed(z=height / 2),
        ]
    )


def _pile_of_books(count: int, rng: Rng) -> SurfaceCells:
    return join(
        _book(0.03, 0.24, rng).transformed(z=0.015 + 0.03 * n, rpy_deg=(0, 90, rng.uniform(-15, 15)))
        for n in range(count)
    )


def coffee_table(rng: Rng) -> SurfaceCells:
    top = lathe(
        [(0, 0.36), (0.4, 0.36), (0.43, 0.385), (0.43, 0.4), (0, 0.4)], textures.wood(WALNUT, rng), step=0.016
    )
    ornaments = [_pile_of_books(2, rng).transformed(-0.14, -0.06), vase(0.2, WHITE).transformed(0.15, 0.08)]
    return join([top, _legs(0.46, 0.46, 0.36, WALNUT), join(ornaments).transformed(z=0.4)])


def bookcase(rng: Rng) -> SurfaceCells:
    width = 1.0
    depth = 0.28
    levels = 0.08 + 0.36 * np.arange(6)
    parts = [box((width, depth, 0.03), textures.wood(OAK, rng)).transformed(z=z) for z in levels]
    parts += [box((0.03, depth, 1.9), OAK).transformed(side * (width + 0.03) / 2, z=0.95) for side in (-1, 1)]
    for z in levels[:-1] + 0.015:
        side = rng.choice((-1, 1))
        x = 0.01 - width / 2
        end = rng.uniform(0, 0.25)
        while x < end:
            thickness = rng.uniform(0.028, 0.055)
            height = rng.uniform(0.19, 0.29)
            place = (side * (x + thickness / 2), rng.uniform(-0.04, -0.02), z + height / 2)
            parts.append(_book(thickness, height, rng).transformed(*place))
            x += thickness + 0.003
        ornament = vase(rng.uniform(0.14, 0.22), rng.choice(_BOOK_COLORS))
        parts.append(ornament.transformed(side * 0.39, -0.03, z))
    return join(parts)


def _bare_sideboard(rng: Rng) -> SurfaceCells:
    carcass = box((1.6, 0.4, 0.5), textures.wood(WALNUT, rng), step=0.028).transformed(z=0.43)
    parts = [_legs(1.4, 0.28, 0.18, INK), carcass.without_box((-0.77, -1, 0.21), (0.77, -0.19, 0.65))]
    for x in (-0.52, 0, 0.52):
        parts.append(panel(0.5, 0.45, textures.wood(OAK, rng), 0.016).transformed(x, -0.205, 0.43, UPRIGHT))
        parts.append(box((0.12, 0.016, 0.016), INK).transformed(x, -0.22, 0.58))
    return join(parts)


def sideboard(rng: Rng) -> SurfaceCells:
    cupboard = _bare_sideboard(rng)
    ornaments = [
        vase(0.32, NAVY).transformed(-0.6),
        vase(0.2, RUST).transformed(-0.4, -0.05),
        _pile_of_books(3, rng).transformed(0.1),
    ]
    return join([cupboard, join([*ornaments, plant(0.4, WHITE, rng).transformed(0.58)]).transformed(z=0.68)])


def television(rng: Rng) -> SurfaceCells:
    """Return a television that is switched on, on a sideboard."""
    film = textures.hills((0xFFD28A, 0x3B6FC4), (0x7A6FB0, 0x3F5C9A, 0x1F6F78, 0x12403C), 0.7, rng)
    back = panel(1.24, 0.7, INK, 0.04).transformed(y=0.02, rpy_deg=(-90, 0, 0))
    screen = panel(1.24, 0.7, film, 0.014).transformed(y=-0.02, rpy_deg=UPRIGHT).emissive()
    body = join([back, screen, frame(1.24, 0.7, 0.02, 0.045, INK)]).transformed(z=1.13)
    feet = [box((0.03, 0.2, 0.08), INK).transformed(side * 0.45, z=0.72) for side in (-1, 1)]
    return join([_bare_sideboard(rng), body, *feet])


def bed(rng: Rng) -> SurfaceCells:
    """Return a double bed, whose foot is towards -y."""

    def soft(size: tuple[float, float, float], radius: float, color: np.ndarray) -> SurfaceCells:
        return box(size, textures.cloth(color, rng), radius=radius, step=0.035)

    base = box((1.6, 2.0, 0.26), textures.wood(OAK, rng)).transformed(z=0.15)
    mattress = soft((1.54, 0.62, 0.22), 0.06, WHITE).transformed(y=0.68, z=0.39)
    quilt = soft((1.66, 1.5, 0.3), 0.09, NAVY).transformed(y=-0.28, z=0.4)
    blanket = soft((1.69, 0.5, 0.3), 0.1, OCHRE).transformed(y=-0.55, z=0.42)
    pillow = soft((0.62, 0.4, 0.14), 0.068, CREAM)
    return join(
        [
            base.without_box((-0.79, -0.99, 0.27), (0.79, 9, 9)),
            mattress,
            quilt.without_box((-9, -0.7, 0.3), (9, -0.4, 9)),
            blanket,
            *(pillow.transformed(side * 0.38, 0.76, 0.6, (22, 0, 0)) for side in (-1, 1)),
            box((1.7, 0.06, 1.0), textures.wood(WALNUT, rng), step=0.035).transformed(y=1.03, z=0.5),
        ]
    )


def cabinet(size: tuple[float, float, float], doors: int, front: ColorSource, grip_z: float) -> SurfaceCells:
    """Return a cupboard with a row of doors, whose handles are `grip_z` above its base."""
    width, depth, height = size
    carcass = box(size, WHITE * 0.93).transformed(z=height / 2)
    parts = [carcass.without_box((0.03 - width / 2, -9, 0.03), (width / 2 - 0.03, 0, height - 0.03))]
    pitch = width / doors
    for n in range(doors):
        x = pitch * (n + 0.5) - width / 2
        leaf = panel(pitch - 0.02, height - 0.03, front, 0.03)
        parts.append(leaf.transformed(x, -depth / 2 - 0.008, height / 2, UPRIGHT))
        grip_x = x + (-1) ** n * (pitch / 2 - 0.07)
        parts.append(box((0.016, 0.016, 0.14), BRASS).transformed(grip_x, -depth / 2 - 0.03, grip_z))
    return join(parts)


def bedside_table(rng: Rng) -> SurfaceCells:
    shade = lathe([(0.12, 0.7), (0.08, 0.86)], textures.rgb(0xFFE3B0)).emissive(0.9)
    cupboard = cabinet((0.42, 0.38, 0.5), 1, textures.wood(WALNUT, rng), 0.36)
    return join([cupboard, vase(0.22, TEAL).transformed(z=0.5), shade])


def kitchen_counter(rng: Rng) -> SurfaceCells:
    """Return cupboards under a worktop with a hob, a pan, a sink and a tap."""
    steel = textures.rgb(0xAEB4BA)

    def hob(points: np.ndarray) -> np.ndarray:
        radii = np.hypot(np.abs(points[:, 0]) - 0.14, np.abs(points[:, 1]) - 0.12)
        return textures.mix(INK, steel, np.abs(radii - 0.08) < 0.008)

    worktop = box((3.0, 0.64, 0.04), textures.wood(OAK, rng), step=0.03).transformed(z=-0.02)
    for x in (-0.6, 0.6):
        worktop = worktop.without_box((x - 0.27, -0.22, -9), (x + 0.27, 0.22, 9))
    top = [
        worktop,
        panel(0.58, 0.48, hob, 0.012).transformed(0.6, z=0.004),
        lathe([(0.1, 0), (0.11, 0.13), (0, 0.15)], RUST, step=0.012).transformed(0.74, 0.1),
        panel(0.58, 0.48, steel, 0.03).transformed(-0.6, z=0.004),
        rod(0.014, 0.3, steel).transformed(-0.6, 0.26),
        rod(0.012, 0.2, steel).transformed(-0.6, 0.26, 0.3, UPRIGHT),
        plant(0.35, WHITE, rng).transformed(-1.25, 0.08),
        vase(0.24, NAVY).transformed(1.25, 0.15),
    ]
    cupboards = cabinet((3.0, 0.58, 0.86), 6, TEAL, 0.7).without_box((-1.49, -0.28, 0.85), (1.49, 9, 9))
    return join([cupboards, join(top).transformed(z=0.9)])


def pedestal_table(radius: float, height: float, texture: ColorSource) -> SurfaceCells:
    """Return a round table, or a stool."""
    rim = [(0, height - 0.04), (radius, height - 0.04), (radius, height), (0, height)]
    foot = [(0.6 * radius, 0), (0.12 * radius, 0.06), (0.1 * radius, height - 0.04)]
    return join([lathe(rim, texture, step=0.018), lathe(foot, INK)])


def floor_lamp() -> SurfaceCells:
    foot = lathe([(0.15, 0), (0.15, 0.025), (0, 0.025)], INK, step=0.015)
    shade = lathe(
        [(0.23, 1.3), (0.15, 1.6)],
        lambda p: textures.mix(textures.rgb(0xFFEDC2), textures.rgb(0xF2C67E), (p[:, 2] - 1.3) / 0.3),
    )
    return join([foot, rod(0.011, 1.35, BRASS), shade.emissive(0.9)])


def _leaf(length: float, rng: Rng) -> SurfaceCells:
    """Return a leaf that starts at the origin and droops along +x."""
    t, side = np.meshgrid(np.linspace(0.01, 0.99, 17), np.linspace(-1, 1, 10), indexing="ij")
    y = side * 0.27 * np.sin(np.pi * t**0.8) ** 0.8
    corners = length * np.stack([t, y, 0.3 * np.abs(y) - 0.35 * t**2], axis=-1)
    green = LEAF * rng.uniform(0.8, 1.25) * (rng.uniform(0.8, 1.3), 1, 1)
    return cells_from_grid(
        corners, lambda p: textures.mix(green * 1.35, green, np.abs(p[:, 1]) / length * 25)
    ).emissive(0.35)


def plant(height: float, pot_color: np.ndarray, rng: Rng) -> SurfaceCells:
    profile = height * np.array([(0.09, 0), (0.125, 0.12), (0.13, 0.25), (0.115, 0.25)])
    soil = lathe(height * np.array([(0.12, 0.235), (0, 0.235)]), INK)
    parts = [lathe(profile, pot_color, step=0.014), soil]
    leaves = int(12 + 14 * height)
    for n in range(leaves):
        stem_m = height * (0.2 + 0.55 * n / leaves)
        leaf = _leaf(height * rng.uniform(0.2, 0.27), rng).transformed(
            z=stem_m, rpy_deg=(rng.uniform(-30, 30), rng.uniform(-55, -5), 0)
        )
        stem = lathe([(0.004, 0), (0.003, stem_m)], LEAF * 0.8, step=0.05)
        lean_deg = rng.uniform(8, 26) * (1 - 0.7 * n / leaves)
        parts.append(join([leaf, stem]).transformed(z=0.22 * height, rpy_deg=(0, lean_deg, 137.5 * n)))
    return join(parts)


def frame(width: float, height: float, bar: float, depth: float, texture: ColorSource) -> SurfaceCells:
    """Return four bars around a centred opening in the xz plane."""
    rail = box((width + 2 * bar, depth, bar), texture)
    stile = box((bar, depth, height), texture)
    return join(
        piece
        for side in (-1, 1)
        for piece in (
            rail.transformed(z=side * (height + bar) / 2),
            stile.transformed(side * (width + bar) / 2),
        )
    )


def picture(width: float, height: float, art: textures.ColorFunction) -> SurfaceCells:
    """Return a framed print, centred on the origin."""

    def matted(points: np.ndarray) -> np.ndarray:
        margin = (np.array([width, height]) / 2 - np.abs(points[:, :2])).min(axis=1)
        return textures.mix(art(points), WHITE, margin < 0.05)

    artwork = panel(width, height, matted, 0.011).transformed(y=-0.01, rpy_deg=UPRIGHT).emissive(0.4)
    return join([artwork, frame(width, height, 0.022, 0.035, INK).transformed(y=-0.02)])


def curtain(width: float, height: float, color: np.ndarray) -> SurfaceCells:
    x, z = np.meshgrid(graded_divisions(width, 0.01), graded_divisions(height, 0.08), indexing="ij")
    folds = 0.03 * np.sin(52 * x + 0.5 * np.sin(1.3 * z + 9 * x))
    return cells_from_grid(np.stack([x, folds, z + height / 2], axis=-1), color).emissive(0.25)
