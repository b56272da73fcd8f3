load("//bazel:cuda.bzl", "cuda_library")

cc_library(
    name = "headers",
    hdrs = glob(["*.h"]),
    textual_hdrs = glob(["*.cuh"]),
    deps = [
        "//kernels/common",
        "//kernels/message",
        "//kernels/runtime",
    ],
)

cuda_library(
    name = "cuda",
    srcs = glob(["*.cu"]),
    deps = [":headers"],
)

# The division of a graph into runs, and the check of a thorough plan that lists them.
cc_library(
    name = "runs",
    srcs = glob(["*.c"]),
    visibility = ["//kernels:__subpackages__"],
    deps = [
        ":cuda",
        ":headers",
    ],
)
