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
    name = "loops",
    srcs = [
        "few.c",
        "locate.c",
    ],
    copts = ["-O3"],
    deps = [":headers"],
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
    name = "partition",
    srcs = ["cpu.c"],
    copts = ["-O3"],
    visibility = ["//kernels:__pkg__"],
    deps = [
        ":cuda",
        ":headers",
        ":loops",
    ],
)
