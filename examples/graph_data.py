"""The examples' graphs, as NumPy arrays: read from an .npz file, or generated.

A file holds a CSR as `shape`, `indptr` and `indices`. Further CSRs have the prefixes `feat_` and
`test_`. docs/examples.md lists the keys that each job needs.
"""

import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

SPLITS = ("train_mask", "val_mask", "test_mask")


class Csr(NamedTuple):
    """A matrix of ones, as the arguments of `hopkit.Graph.from_csr`."""

    indptr: Array
    indices: Array
    num_cols: int

    def dense(self) -> Array:
        lengths = np.diff(self.indptr)
        matrix = np.zeros((len(lengths), self.num_cols), np.float32)
        matrix[np.repeat(np.arange(len(lengths)), lengths), self.indices] = 1
        return matrix


class Labelled(NamedTuple):
    """An undirected graph whose nodes have bags of words and classes, and a split of their ids."""

    graph: Csr
    words: Csr
    labels: Array
    train: Array
    val: Array
    test: Array

    @property
    def num_classes(self) -> int:
        return int(self.labels.max()) + 1


class Interactions(NamedTuple):
    """Each user's items: those to learn from, and others to predict."""

    train: Csr
    test: Csr


def labelled(path: Path | None, num_nodes: int = 2_000, num_train: int = 140) -> Labelled:
    """Reads a file such as cora.npz. Without one, generates a graph of these sizes."""
    if path is None:
        return _generate_labelled(num_nodes, num_train)
    data = _read(path, "feat_shape", "feat_indptr", "feat_indices", "labels", *SPLITS)
    words = Csr(data["feat_indptr"], data["feat_indices"], int(data["feat_shape"][1]))
    graph = Csr(data["indptr"], data["indices"], int(data["shape"][1]))
    splits = (np.flatnonzero(data[mask]) for mask in SPLITS)
    return Labelled(graph, words, data["labels"].astype(np.int64), *splits)


def interactions(path: Path | None) -> Interactions:
    """Reads a file such as gowalla.npz. Without one, generates a small one like it."""
    if path is None:
        return _generate_interactions()
    data = _read(path, "test_indptr", "test_indices")
    num_items = int(data["shape"][1])
    return Interactions(
        Csr(data["indptr"], data["indices"], num_items),
        Csr(data["test_indptr"], data["test_indices"], num_items),
    )


def _read(path: Path, *more_keys: str) -> dict[str, Array]:
    """Exits with a message unless the file has a graph and these keys."""
    keys = ("shape", "indptr", "indices", *more_keys)
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as data:
            if missing := [key for key in keys if key not in data]:
                raise SystemExit(f"{path} does not suit this job: it lacks {', '.join(missing)}")
            return {key: data[key] for key in keys}
    except OSError as error:
        raise SystemExit(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, zipfile.BadZipFile) as error:
        raise SystemExit(f"cannot read {path} as an .npz file: {error}") from None


def _generate_labelled(num_nodes: int, num_train: int) -> Labelled:
    """Words alone say little about a node's class, so a model has to use the edges."""
    num_classes, num_words, words_per_node, edges_per_node = 5, 500, 12, 4
    random = np.random.default_rng(0)
    nodes = np.arange(num_nodes)
    starts = nodes.repeat(edges_per_node)
    ends = _draw(random, starts % num_classes, num_classes, num_nodes, loyalty=0.7)
    starts, ends = starts[starts != ends], ends[starts != ends]
    graph = _csr(np.r_[starts, ends], np.r_[ends, starts], num_nodes, num_nodes)
    authors = nodes.repeat(words_per_node)
    words = _draw(random, authors % num_classes, num_classes, num_words, loyalty=0.3)
    splits = np.split(nodes, [num_train, (num_train + num_nodes) // 2])
    return Labelled(graph, _csr(authors, words, num_nodes, num_words), nodes % num_classes, *splits)


def _generate_interactions() -> Interactions:
    """Users mostly visit the places of their own town. A fifth of the pairs are held out."""
    num_users, num_items, num_towns, visits_per_user = 1_000, 1_500, 30, 25
    random = np.random.default_rng(0)
    users = np.arange(num_users).repeat(visits_per_user)
    items = _draw(random, users % num_towns, num_towns, num_items, loyalty=0.8)
    users, items = np.unique([users, items], axis=1)
    held = random.random(len(users)) < 0.2
    return Interactions(*(_csr(users[m], items[m], num_users, num_items) for m in (~held, held)))


def _draw(
    random: np.random.Generator, groups: Array, num_groups: int, num_ids: int, loyalty: float
) -> Array:
    """For each group an id, more often a low one, that is in it with a chance of over `loyalty`."""
    others = random.integers(num_groups, size=len(groups))
    groups = np.where(random.random(len(groups)) < loyalty, groups, others)
    ranks = random.random(len(groups)) ** 2 * (num_ids // num_groups)
    ids: Array = ranks.astype(np.int64) * num_groups + groups
    return ids


def _csr(rows: Array, cols: Array, num_rows: int, num_cols: int) -> Csr:
    rows, cols = np.divmod(np.unique(rows * num_cols + cols), num_cols)
    indptr = np.searchsorted(rows, np.arange(num_rows + 1))
    return Csr(indptr.astype(np.int32), cols.astype(np.int32), num_cols)
