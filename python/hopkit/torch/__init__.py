"""hopkit in PyTorch. Importing this registers the ops, as torch.ops.hopkit.*.

hopkit.spmm and the other typed functions import it when they first meet a tensor.
"""

from hopkit.torch import _autocast, _autograd, _backend  # noqa: F401
