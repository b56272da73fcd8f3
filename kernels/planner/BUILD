load("//bazel:cuda.bzl", "cuda_library")

cc_library(
    name = "headers",
    hdrs = glob(["*.h"]),
    deps = [
        "//kernels/common",
        "//kernels/runs",
        "//kernels/runtime",
    ],
)

cuda_library(
    name = "cuda",
    srcs = glob(["*.cu"]),
    deps = [
        ":headers",
        "//kernels/runtime:sort",
    ],
)

cc_library(
    name = "planner",
    srcs = glob(["*.c"]),
    copts = ["-O3"],
    visibility = ["//kernels:__pkg__"],
    deps = [
        ":cuda",
        ":headers",
    ],
)
