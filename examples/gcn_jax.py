"""A two-layer GCN (Kipf and Welling, 2017) in plain JAX, classifying the nodes of one graph.

python examples/gcn_jax.py [--data cora.npz] [--runs 5]
"""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import graph_data
import hopkit
import hopkit.jax

HIDDEN, DROPOUT, LEARNING_RATE, WEIGHT_DECAY = 16, 0.5, 0.01, 5e-4

Array = Any
Weights = tuple[Array, Array]


class Inputs(NamedTuple):
    """Two sparse matrices, each as a graph and its edges' values, and the nodes' classes."""

    adjacency: hopkit.Graph
    adjacency_values: Array
    words: hopkit.Graph
    word_values: Array
    labels: Array


def prepare(data: graph_data.Labelled) -> Inputs:
    """The adjacency is D^-1/2 (A + I) D^-1/2, and each node's words sum to 1."""
    adjacency = hopkit.Graph.from_csr(*data.graph).with_self_loops().in_slot_order()
    scale = jnp.asarray(adjacency.degrees()) ** -0.5
    words = hopkit.Graph.from_csr(*data.words)
    share = 1 / jnp.maximum(words.degrees(), 1)
    return Inputs(
        adjacency,
        hopkit.sddmm(adjacency, scale, scale, "mul"),
        words,
        hopkit.sddmm(words, share, op="copy_lhs", lhs_target="v"),
        jnp.asarray(data.labels),
    )


def dropout(x: Array, key: Array | None) -> Array:
    if key is None:
        return x
    return x * jax.random.bernoulli(key, 1 - DROPOUT, x.shape) / (1 - DROPOUT)


def predict(weights: Weights, inputs: Inputs, key: Array | None = None) -> Array:
    """Each node's logits. With a key, as in training."""
    first, second = (None, None) if key is None else jax.random.split(key)
    x = hopkit.spmm(inputs.words, weights[0], dropout(inputs.word_values, first))
    x = jax.nn.relu(hopkit.spmm(inputs.adjacency, x, inputs.adjacency_values))
    return hopkit.spmm(inputs.adjacency, dropout(x, second) @ weights[1], inputs.adjacency_values)


def loss_of(weights: Weights, inputs: Inputs, nodes: Array, key: Array) -> Array:
    scores = jax.nn.log_softmax(predict(weights, inputs, key)[nodes])
    fit = -(scores * jax.nn.one_hot(inputs.labels[nodes], scores.shape[1])).sum(1).mean()
    return fit + WEIGHT_DECAY / 2 * (weights[0] ** 2).sum()


def adam_step(
    state: Any, epoch: int, inputs: Inputs, nodes: Array, key: Array
) -> tuple[Any, Array]:
    """The next weights and moments, and the loss."""
    weights, means, squares = state
    loss, grads = jax.value_and_grad(loss_of)(
        weights, inputs, nodes, jax.random.fold_in(key, epoch)
    )
    means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, means, grads)
    squares = jax.tree.map(lambda s, g: 0.999 * s + 0.001 * g * g, squares, grads)
    rate = LEARNING_RATE * jnp.sqrt(1 - 0.999**epoch) / (1 - 0.9**epoch)
    weights = jax.tree.map(
        lambda w, m, s: w - rate * m / (jnp.sqrt(s) + 1e-8), weights, means, squares
    )
    return (weights, means, squares), loss


def accuracy(weights: Weights, inputs: Inputs, nodes: Array) -> float:
    guesses = jax.jit(predict)(weights, inputs).argmax(1)
    return 100 * float((guesses == inputs.labels)[nodes].mean())


def train(data: graph_data.Labelled, inputs: Inputs, seed: int, epochs: int) -> Weights:
    first, second, key = jax.random.split(jax.random.key(seed), 3)
    glorot = jax.nn.initializers.glorot_uniform()
    weights = (
        glorot(first, (data.words.num_cols, HIDDEN)),
        glorot(second, (HIDDEN, data.num_classes)),
    )
    zeros = jax.tree.map(jnp.zeros_like, weights)
    state, step = (weights, zeros, zeros), jax.jit(adam_step)
    for epoch in range(1, epochs + 1):
        state, loss = step(state, epoch, inputs, data.train, key)
        if epoch % 50 == 0:
            validation = accuracy(state[0], inputs, data.val)
            print(f"seed {seed}, epoch {epoch}: loss {loss:.3f}, validation {validation:.1f}%")
    hopkit.check()
    return state[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="an .npz file; by default a graph is generated")
    parser.add_argument("--runs", type=int, default=1, help="each with the next seed")
    parser.add_argument("--epochs", type=int, default=200)
    options = parser.parse_args()
    data = graph_data.labelled(options.data)
    inputs = prepare(data)
    print(f"{inputs.adjacency.num_rows} nodes on {jax.default_backend()}")
    results = []
    for seed in range(options.runs):
        results.append(accuracy(train(data, inputs, seed, options.epochs), inputs, data.test))
        print(f"seed {seed}: test accuracy {results[-1]:.1f}%")
    print(f"mean test accuracy {np.mean(results):.1f}%")


if __name__ == "__main__":
    main()
