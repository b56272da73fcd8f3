"""Makes hopkit's containers pytrees."""

import jax

from hopkit._support import Results


def register() -> None:
    jax.tree_util.register_pytree_node(
        Results,
        lambda results: (tuple(vars(results).values()), tuple(vars(results))),
        lambda names, values: Results(**dict(zip(names, values, strict=True))),
    )
