"""What the PyTorch examples share: their options, and the loop around an epoch."""

import argparse
import copy
import hashlib
import statistics
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

import hopkit
from graph_data import Csr, Labelled, labelled


def parser(description: str | None, *, epochs: int) -> argparse.ArgumentParser:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    found = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    found.add_argument("--data", type=Path, help="an .npz file; without one, a graph is generated")
    found.add_argument("--device", choices=sorted({"cpu", device}), default=device)
    found.add_argument("--epochs", type=positive, default=epochs, help="default: %(default)s")
    found.add_argument("--seed", type=int, default=0)
    return found


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1")
    return int(text)


def over_seeds(
    train: Callable[[Labelled, str, int, int], float], arguments: argparse.ArgumentParser
) -> None:
    """Calls `train(data, device, epochs, seed)`, which gives an accuracy, once for each run."""
    arguments.add_argument("--runs", type=positive, default=1, help="each with the next seed")
    options = arguments.parse_args()
    data = labelled(options.data)
    seeds = range(options.seed, options.seed + options.runs)
    accuracies = [train(data, options.device, options.epochs, seed) for seed in seeds]
    if options.runs > 1:
        print(f"mean test accuracy {statistics.mean(accuracies):.2f}")


def graph_on(device: str, csr: Csr) -> hopkit.Graph:
    indptr, indices = (torch.as_tensor(ids, device=device) for ids in (csr.indptr, csr.indices))
    return hopkit.Graph.from_csr(indptr, indices, csr.num_cols)


def word_shares(words: hopkit.Graph) -> Tensor:
    """A value for each entry, such that each node's add up to 1."""
    return hopkit.sddmm(words, rhs=1 / words.degrees(), op="copy_rhs")


def fingerprint(model: nn.Module) -> str:
    """Runs with one seed give one fingerprint, since their weights have the same bits."""
    weights = nn.utils.parameters_to_vector(model.parameters()).detach().cpu()
    return hashlib.sha256(weights.numpy().tobytes()).hexdigest()[:12]


def fit(
    model: nn.Module,
    train_epoch: Callable[[], Tensor],
    accuracy_on: Callable[[str], float],
    epochs: int,
    *,
    keep_best: bool = True,
) -> float:
    """Trains, and gives the test accuracy of the last epoch, or of the best in validation."""
    best, kept = -1.0, None
    for epoch in range(1, epochs + 1):
        model.train()
        loss = train_epoch()
        model.eval()
        shown = epoch % max(1, epochs // 10) == 0
        if not (shown or keep_best):
            continue
        accuracy = accuracy_on("val")
        if keep_best and accuracy > best:
            best, kept = accuracy, copy.deepcopy(model.state_dict())
        if shown:
            print(f"epoch {epoch:4}: loss {loss.item():.4f}, validation {accuracy:.2f}", flush=True)
    if kept is not None:
        model.load_state_dict(kept)
    accuracy = accuracy_on("test")
    print(f"test accuracy {accuracy:.2f}, weights {fingerprint(model)}")
    return accuracy


class Task:
    """The labels and the split of a graph, on a device, for a model of the whole graph."""

    def __init__(self, data: Labelled, device: str, predict: Callable[[], Tensor]) -> None:
        self.labels = torch.as_tensor(data.labels, device=device)
        self.splits = {
            name: torch.as_tensor(getattr(data, name), device=device)
            for name in ("train", "val", "test")
        }
        self.predict = predict

    def loss(self) -> Tensor:
        nodes = self.splits["train"]
        return nn.functional.cross_entropy(self.predict()[nodes], self.labels[nodes])

    def accuracy_on(self, split: str) -> float:
        with torch.no_grad():
            right = self.predict().argmax(1) == self.labels
        return 100 * float(right[self.splits[split]].double().mean())


def descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> Tensor:
    """One step of training."""
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.detach()
