"""Fused attention under custom_vjp.

The backward pass is one op. Its own gradient, which few programs ask for, goes through the unfused
composition.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax

from hopkit import _fused
from hopkit._attention import unfused
from hopkit._fused import Scoring, Triple
from hopkit._graph import Graph
from hopkit._jax import holds_tracer
from hopkit._library import Array
from hopkit.jax._call import call
from hopkit.jax._edges import reverse_of, take_apart
from hopkit.jax._operands import key_bits, vary_with

# The graph's tracers and the key, which have no gradient.
_Context = tuple[Any, Array]


def attention(graph: Graph, how: Scoring, operands: Sequence[Array], key: Any) -> Array:
    if not holds_tracer(operands):
        return _fused.attend(call, graph._operands().values(), how, operands, key)[0]
    parts, rebuild = take_apart(graph)

    def attend(context: _Context, operands: Triple, for_gradient: bool = True) -> Triple:
        arrays = rebuild(context[0])._operands().values()
        return _fused.attend(call, arrays, how, operands, context[1], for_gradient)

    def gradients(context: _Context, operands: Triple, results: Triple, grad: Array) -> Triple:
        graph = rebuild(context[0])
        both = graph._operands().values(), reverse_of(graph)
        return _fused.gradients(call, *both, how, operands, context[1], results, grad)

    def save(context: _Context, operands: Triple) -> tuple[Triple, Any]:
        results = forward(context, operands)
        return results, (context, operands, jax.lax.stop_gradient(results))

    def save_for_out(context: _Context, operands: Triple) -> tuple[Array, Any]:
        results, saved = save(context, operands)
        return results[0], saved

    def of_gradients(saved: Any, upstream: Triple) -> tuple[None, Triple, None, Array]:
        (parts, key), operands, _, grad = saved

        def slowly(operands: Triple, grad: Array) -> Any:
            return jax.vjp(lambda *each: unfused(rebuild(parts), how, each, key), *operands)[1](
                grad
            )

        of_operands, of_grad = jax.vjp(slowly, operands, grad)[1](upstream)
        return None, of_operands, None, of_grad

    backward = jax.custom_vjp(gradients)
    backward.defvjp(lambda *inputs: (backward(*inputs), inputs), of_gradients)
    forward = jax.custom_vjp(lambda *inputs: attend(*inputs))
    forward.defvjp(save, lambda saved, grads: (None, backward(*saved, grads[0])))
    out = jax.custom_vjp(lambda *inputs: attend(inputs[0], inputs[1], for_gradient=False)[0])
    out.defvjp(save_for_out, lambda saved, grad: (None, backward(*saved, grad)))
    context = parts, key_bits(key)
    return out(context, vary_with(tuple(operands), (context, operands)))
