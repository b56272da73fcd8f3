# The CPU's vector routines for the families that take a softmax.
cc_library(
    name = "vectors",
    hdrs = ["exchange.h"],
    textual_hdrs = ["exp.inc"],
    visibility = ["//kernels:__subpackages__"],
    deps = ["//kernels/common"],
)
