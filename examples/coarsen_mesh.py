"""Coarsens a mesh below 100 nodes, accounts for all of its edge weight, and draws the levels."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import hopkit

Array = NDArray[Any]
Level = hopkit.Level[Array]

NUM_PIVOTS = 50
PANEL, MARGIN, COLUMNS = 900, 50, 3  # in the picture's own units, which are whole numbers
COLORS = ("#4269d0", "#efb118", "#ff725c", "#3ca951", "#a463f2", "#6cc5b0", "#ff8ab7", "#9c6b4e")


def generate_mesh() -> tuple[Array, Array]:
    """Triangles on a disc with two holes, with each edge stored both ways."""
    i, j = np.mgrid[-20:21, -20:21].reshape(2, -1)
    points = i + j * np.exp(1j * np.pi / 3)
    points = points[(abs(points) < 17) & (abs(points - 7) > 5) & (abs(points + 7 - 4j) > 3.5)]
    rows, cols = np.nonzero(np.isclose(abs(points[:, None] - points), 1))
    graph = hopkit.call("graph.coo_to_csr", rows, cols, len(points))
    return graph.out_indptr, graph.out_indices


def account(levels: tuple[Level, ...], total: float) -> None:
    """Prints where the weight is at each level, and exits if any has gone missing."""
    print("level   nodes  entries  largest    between     inside      total")
    for number, level in enumerate(levels):
        between, inside = level.w.sum(), level.inner_w.sum()
        print(
            f"{number:5}{level.num_nodes:8}{len(level.w):9}{level.sizes.max():9}"
            f"{between:11.8g}{inside:11.8g}{between + inside:11.8g}"
        )
        if not np.isclose(between + inside, total, rtol=1e-9):
            raise SystemExit(f"the input's weight is {total}")


def lay_out(level: Level) -> Array:
    """Points in the unit square, placed by their hops from a few pivots.

    Brandes and Pich, "Eigensolver Methods for Progressive Multidimensional Scaling" (2007).
    """
    pivots = np.random.default_rng(0).integers(level.num_nodes, size=NUM_PIVOTS)
    hops = np.where(np.arange(level.num_nodes)[:, None] == pivots, 0, np.inf)
    while True:
        graph = level.indptr, level.indices
        further = hopkit.call("spmm.csr", *graph, hops, reduce="min", empty="identity").out + 1
        if (further >= hops).all():
            break
        hops = np.minimum(hops, further)
    squares = np.minimum(hops, hops[hops < np.inf].max() + 1) ** 2
    squares -= squares.mean(axis=0)
    squares -= squares.mean(axis=1, keepdims=True)
    axes, scales, _ = np.linalg.svd(squares, full_matrices=False)
    points: Array = axes[:, :2] * np.sqrt(scales[:2])
    points -= (points.min(axis=0) + points.max(axis=0)) / 2
    return points / (2 * abs(points).max() or 1) + 0.5


def color(level: Level) -> Array:
    """A colour for each vertex, which its neighbours share as seldom as can be."""
    colors = np.full(level.num_nodes, len(COLORS))
    for vertex in range(level.num_nodes):
        around = colors[level.indices[level.indptr[vertex] : level.indptr[vertex + 1]]]
        uses = np.bincount(around, minlength=len(COLORS) + 1)[:-1]
        colors[vertex] = (np.roll(uses, -vertex).argmin() + vertex) % len(COLORS)
    return colors


def draw_level(level: Level, points: Array, colors: Array) -> str:
    """An edge within one of the last level's clusters has that cluster's colour."""
    points = np.rint(MARGIN + points * (PANEL - 2 * MARGIN)).astype(int)
    rows = np.repeat(np.arange(level.num_nodes), np.diff(level.indptr))
    u, v = np.unique(np.sort([rows, level.indices], axis=0), axis=1)
    width = PANEL / level.num_nodes**0.5 / 12

    def path(stroke: str, width: float, starts: Array, ends: Array) -> str:
        lines = "".join(f"M{x} {y}l{a} {b}" for x, y, a, b in np.hstack([starts, ends - starts]))
        return f'<path stroke="{stroke}" stroke-width="{width:.2g}" d="{lines}"/>\n'

    between = colors[u] != colors[v]
    paths = path("#ccc", width, points[u[between]], points[v[between]])
    for number, stroke in enumerate(COLORS):
        within, dots = ~between & (colors[u] == number), points[colors == number]
        paths += path(stroke, width, points[u[within]], points[v[within]])
        paths += path(stroke, 4 * width, dots, dots)
    return f'{paths}<text x="{MARGIN}" y="{MARGIN}">{level.num_nodes:,} nodes</text>'


def draw(hierarchy: hopkit.Hierarchy[Array]) -> str:
    """An SVG with a panel for each level, in which a vertex lies amid those that it holds."""
    levels = hierarchy.levels
    points, colors = lay_out(levels[0]), color(levels[-1])[hierarchy.labels_at(-1)]
    panels = ""
    for number, level in enumerate(levels):
        labels = hierarchy.labels_at(number)
        centers = np.stack([np.bincount(labels, axis) / level.sizes for axis in points.T], axis=1)
        picture = draw_level(level, centers, colors[np.unique(labels, return_index=True)[1]])
        row, column = divmod(number, COLUMNS)
        panels += f'<g transform="translate({column * PANEL} {row * PANEL})">\n{picture}</g>\n'
    size = f"{COLUMNS * PANEL} {-(-len(levels) // COLUMNS) * PANEL}"
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {size}" stroke-linecap="round" '
        'font-family="sans-serif" font-size="40">\n'
        f'<rect width="100%" height="100%" fill="white"/>\n{panels}</svg>\n'
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="an .npz with indptr, indices and maybe weights")
    parser.add_argument("--max-nodes", type=int, default=99)
    parser.add_argument("--out", type=Path, default=Path("levels.svg"))
    options = parser.parse_args()
    try:
        data = np.load(options.data) if options.data else {}
        indptr, indices = (data["indptr"], data["indices"]) if options.data else generate_mesh()
        w = data.get("weights", np.ones(len(indices))).astype(np.float64)
        hierarchy = hopkit.coarsen(indptr, indices, w, max_nodes=options.max_nodes)
    except (OSError, ValueError, LookupError) as error:
        parser.error(f"cannot coarsen {options.data or 'the mesh'}: {error}")
    account(hierarchy.levels, w.sum())
    if not hierarchy.reached:
        print(f"It can get no smaller: it has {hierarchy.levels[-1].num_nodes} components.")
    options.out.write_text(draw(hierarchy))
    print(f"Drew {len(hierarchy.levels)} levels in {options.out}.")


if __name__ == "__main__":
    main()
