#!/usr/bin/env python3
"""The workloads of peer_torch.py that have no convolution, in JAX: float32, the whole step under one jit.

The arguments name the workloads to time; without any, all are.
"""

from __future__ import annotations

import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

Tree = Any
Model = Callable[[Tree, Array], Array]
random = np.random.default_rng(0)


def linear(inputs: int, outputs: int) -> tuple[Array, Array]:
    return jnp.asarray(random.uniform(-1, 1, (inputs, outputs)) / inputs**0.5, jnp.float32), jnp.zeros(outputs)


def affine(layer: tuple[Array, Array], x: Array) -> Array:
    return x @ layer[0] + layer[1]


def tiny(layers: Tree, x: Array) -> Array:
    hidden = jax.nn.relu(affine(layers[0], x))
    return affine(layers[1], hidden) + affine(layers[2], hidden)


def mlp(layers: Tree, x: Array) -> Array:
    return affine(layers[2], jax.nn.relu(affine(layers[1], jax.nn.relu(affine(layers[0], x)))))


def recur(from_input: Tree, from_state: Array, x: Array) -> Array:
    def cell(state: Tree, projected: Array) -> tuple[Tree, Array]:
        h, c = state
        gates = projected + h @ from_state
        if gates.shape == h.shape:
            h = jnp.tanh(gates)
        else:
            i, f, g, o = jnp.split(gates, 4, 1)
            c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
            h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    zeros = jnp.zeros_like(x[0])
    return jax.lax.scan(cell, (zeros, zeros), affine(from_input, x))[1]


def language_model(parameters: Tree, tokens: Array) -> Array:
    table, layers, head = parameters
    x = table[tokens]
    for from_input, from_state in layers:
        x = recur(from_input, from_state, x)
    return affine(head, x)


def sgd(state: Tree, grads: Tree) -> Tree:
    velocity = jax.tree.map(lambda v, g: 0.9 * v + g, state[1], grads)
    return jax.tree.map(lambda p, v: p - 1e-3 * v, state[0], velocity), velocity, *state[2:]


def adam(state: Tree, grads: Tree) -> Tree:
    mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, state[1], grads)
    square = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, state[2], grads)
    count = state[3] + 1
    rate = 1e-3 * jnp.sqrt(1 - 0.999**count) / (1 - 0.9**count)
    return (
        jax.tree.map(lambda p, m, v: p - rate * m / (jnp.sqrt(v) + 1e-8), state[0], mean, square),
        mean,
        square,
        count,
    )


def report(name: str, model: Model, parameters: Tree, update: Callable[[Tree, Tree], Tree], x: Array, y: Array) -> None:
    if sys.argv[1:] and name not in sys.argv[1:]:
        return

    def loss(parameters: Tree, x: Array, y: Array) -> Array:
        return -jnp.take_along_axis(jax.nn.log_softmax(model(parameters, x)), y[..., None], -1).mean()

    step = jax.jit(lambda state, x, y: update(state, jax.grad(loss)(state[0], x, y)), donate_argnums=0)
    state = (parameters, *(jax.tree.map(jnp.zeros_like, parameters) for _ in range(2)), jnp.zeros(()))

    def mean_ms(count: int) -> float:
        nonlocal state
        start = time.perf_counter()
        for _ in range(count):
            state = step(state, x, y)
        jax.block_until_ready(state)
        return 1e3 * (time.perf_counter() - start) / count

    mean_ms(3)
    count = max(1, int(300 / mean_ms(3)))
    ms = round(statistics.median(mean_ms(count) for _ in range(5)), 4)
    print(json.dumps({"workload": name, "device": "cpu", "dtype": "f32", "mode": "jax", "ms": ms}), flush=True)


def main() -> None:
    for name, model, sizes, batch in (
        ("tiny", tiny, [(3, 2), (2, 2), (2, 2)], 32),
        ("mlp", mlp, [(784, 256), (256, 256), (256, 10)], 64),
    ):
        x = jnp.asarray(random.standard_normal((batch, sizes[0][0]), np.float32))
        report(
            name, model, [linear(*size) for size in sizes], sgd, x, jnp.asarray(random.integers(0, sizes[-1][1], batch))
        )
    for name, vocabulary, hidden, gates, depth, steps, batch in (
        ("rnn", 96, 256, 1, 1, 128, 32),
        ("char_lstm", 96, 256, 4, 2, 128, 32),
        ("word_lstm", 10000, 650, 4, 2, 35, 20),
        ("cell_loop", 96, 128, 4, 1, 32, 16),
    ):
        layers = [(linear(hidden, gates * hidden), linear(hidden, gates * hidden)[0]) for _ in range(depth)]
        table = jnp.asarray(random.standard_normal((vocabulary, hidden), np.float32))
        x, y = jnp.asarray(random.integers(0, vocabulary, (2, steps, batch)))
        report(name, language_model, (table, layers, linear(hidden, vocabulary)), adam, x, y)


if __name__ == "__main__":
    main()
