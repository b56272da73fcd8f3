load("//bazel:cuda.bzl", "cuda_library")
load("//bazel:isa.bzl", "isa_library")

cc_library(
    name = "headers",
    hdrs = glob(["*.h"]),
    deps = [
        "//kernels/common",
        "//kernels/runtime",
    ],
)

isa_library(
    name = "bidding",
    srcs = ["bidding.c"],
    deps = [":headers"],
)

cuda_library(
    name = "cuda",
    srcs = glob(["*.cu"]),
    hdrs = glob(["*.cuh"]),
    deps = [":headers"],
)

cc_library(
    name = "match",
    srcs = glob(["*_cpu.c"]),
    copts = ["-O3"],
    visibility = ["//kernels:__pkg__"],
    deps = [
        ":bidding",
        ":cuda",
        ":headers",
    ],
)
