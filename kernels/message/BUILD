load("//bazel:cuda.bzl", "cuda_library")

cc_library(
    name = "headers",
    hdrs = glob(["*.h"]),
    textual_hdrs = glob(["*.cuh"]),
    deps = [
        "//kernels/common",
        "//kernels/runtime",
    ],
)

cuda_library(
    name = "cuda",
    srcs = glob(["*.cu"]),
    deps = [":headers"],
)

# What the families that pass messages share: the division of work, and operators.
cc_library(
    name = "message",
    srcs = glob(["*.c"]),
    visibility = ["//kernels:__subpackages__"],
    deps = [
        ":cuda",
        ":headers",
    ],
)
