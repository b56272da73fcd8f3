"""hopkit in PyTorch. Importing this registers the ops, as torch.ops.hopkit.*.

hopkit.spmm and the other typed functions import it when they first meet a tensor.
"""

import torch

from hopkit import Block, Graph
from hopkit.torch import _autocast, _autograd, _backend  # noqa: F401
from hopkit.torch._batch import Batch
from hopkit.torch._convolutions import (
    GATConv,
    GCNConv,
    PinSAGEConv,
    SAGEConv,
    SparseFeatures,
    gcn_norm,
)
from hopkit.torch._loader import BlockLoader, BlockSampler
from hopkit.torch._matrix import SparseMatrix
from hopkit.torch._pooling import GraclusPool, Pooled

torch.serialization.add_safe_globals([Batch, Block, Graph, Pooled, SparseFeatures, SparseMatrix])

__all__ = [
    "Batch",
    "BlockLoader",
    "BlockSampler",
    "GATConv",
    "GCNConv",
    "GraclusPool",
    "PinSAGEConv",
    "Pooled",
    "SAGEConv",
    "SparseFeatures",
    "SparseMatrix",
    "gcn_norm",
]
