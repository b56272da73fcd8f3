# The CPU's vectorised exponential, for the families that take a softmax.
cc_library(
    name = "exp",
    textual_hdrs = ["exp.inc"],
    visibility = ["//kernels:__subpackages__"],
)
