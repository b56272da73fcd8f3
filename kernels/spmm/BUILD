load("//bazel:cuda.bzl", "cuda_library")
load("//bazel:isa.bzl", "isa_library")

cc_library(
    name = "headers",
    hdrs = glob(["*.h"]),
    textual_hdrs = ["fold.inc"],
    deps = [
        "//kernels/common",
        "//kernels/message",
        "//kernels/runtime",
    ],
)

isa_library(
    name = "fold",
    srcs = ["fold.c"],
    deps = [":headers"],
)

cuda_library(
    name = "cuda",
    srcs = glob(["*.cu"]),
    hdrs = glob(["*.cuh"]),
    deps = [":headers"],
)

cc_library(
    name = "spmm",
    srcs = ["cpu.c"],
    visibility = ["//kernels:__pkg__"],
    deps = [
        ":cuda",
        ":fold",
        ":headers",
    ],
)
