load("//bazel:cuda.bzl", "cuda_library")

cc_library(
    name = "headers",
    hdrs = glob(["*.h"]),
    deps = [
        "//kernels/common",
        "//kernels/runtime",
    ],
)

cuda_library(
    name = "cuda",
    srcs = glob(["*.cu"]),
    hdrs = glob(["*.cuh"]),
    deps = [
        ":headers",
        "//kernels/runtime:sort",
    ],
)

cc_library(
    name = "contract",
    srcs = glob(["*.c"]),
    copts = ["-O3"],
    visibility = ["//kernels:__pkg__"],
    deps = [
        ":cuda",
        ":headers",
    ],
)
