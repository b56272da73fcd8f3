"""Trains GraphSAGE, and writes it with its graph for the C++ host in this folder.

PYTHONPATH=examples python examples/serve/export.py MODEL [--data cora.npz]

The file is little-endian, with no padding:

    "HKSAGE01"
    int64    nodes, edges, layers; the layers + 1 widths; indptr; indices
    float32  features; for each layer W_l, b and W_r, with a row for each output
    uint32   the CRC-32 of all the above
"""

import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import graph_data
from graphsage import LEARNING_RATE, GraphSAGE, dense_features
from hopkit.torch import SAGEConv
from torch_jobs import Task, descend, fit, graph_on, parser


def packed(graph: graph_data.Csr, x: Tensor, layers: Sequence[SAGEConv]) -> bytes:
    """The layers must be of SAGEConv's default kind, with a ReLU between each two."""
    counts = [len(x), len(graph.indices), len(layers)]
    widths = [x.shape[1], *(layer.lin_l.out_features for layer in layers)]
    weights = [weight for layer in layers for weight in layer.parameters()]
    integers = np.concatenate([counts, widths, graph.indptr, graph.indices]).astype("<i8")
    reals = torch.cat([values.detach().flatten() for values in (x, *weights)]).cpu().numpy()
    body = b"".join([b"HKSAGE01", integers.tobytes(), reals.astype("<f4").tobytes()])
    return body + zlib.crc32(body).to_bytes(4, "little")


def export(path: Path, data: graph_data.Labelled, device: str, epochs: int, seed: int) -> Tensor:
    """Gives every node's logits under the model that it wrote."""
    torch.manual_seed(seed)
    graph, x = graph_on(device, data.graph), dense_features(graph_on("cpu", data.words)).to(device)
    model = GraphSAGE(data.num_classes).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=LEARNING_RATE)
    task = Task(data, device, lambda: model([graph, graph], x))
    fit(model, lambda: descend(optimizer, task.loss()), task.accuracy_on, epochs)
    try:
        path.write_bytes(packed(data.graph, x, [model.first, model.second]))
    except OSError as error:
        raise SystemExit(f"cannot write {path}: {error.strerror}") from None
    return task.predict().detach()


def main() -> None:
    arguments = parser(__doc__, epochs=30)
    arguments.add_argument("model", type=Path, help="the file to write")
    options = arguments.parse_args()
    data = graph_data.labelled(options.data)
    logits = export(options.model, data, options.device, options.epochs, options.seed)
    print("logits of node 0:", *(f"{logit:.5f}" for logit in logits[0].tolist()))


if __name__ == "__main__":
    main()
