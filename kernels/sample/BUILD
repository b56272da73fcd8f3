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
    name = "select",
    srcs = [
        "ranks.c",
        "scales.c",
        "select.c",
        "solve.c",
        "words.c",
    ],
    # None of these changes a value; they let loops with sqrt and conditions be vectorised.
    copts = [
        "-O3",
        "-fno-math-errno",
        "-fno-trapping-math",
    ],
    deps = [":headers"],
)

cuda_library(
    name = "cuda",
    srcs = glob(["*.cu"]),
    hdrs = glob(["*.cuh"]),
    deps = [":headers"],
)

cc_library(
    name = "sample",
    srcs = ["cpu.c"],
    copts = [
        "-O3",
        "-ffp-contract=off",
    ],
    visibility = ["//kernels:__pkg__"],
    deps = [
        ":cuda",
        ":headers",
        ":select",
    ],
)
