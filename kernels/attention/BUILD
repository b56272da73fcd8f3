load("//bazel:cuda.bzl", "cuda_library")
load("//bazel:isa.bzl", "isa_library")

cc_library(
    name = "headers",
    hdrs = glob(["*.h"]),
    deps = [
        "//kernels/common",
        "//kernels/message",
        "//kernels/runs",
        "//kernels/runtime",
    ],
)

cc_library(
    name = "loops",
    textual_hdrs = glob(["*.inc"]),
    deps = ["//kernels/vectors"],
)

isa_library(
    name = "rows",
    srcs = ["rows.c"],
    copts = ["-O3"],
    deps = [
        ":headers",
        ":loops",
    ],
)

cuda_library(
    name = "cuda",
    srcs = ["cuda.cu"],
    hdrs = glob(["*.cuh"]),
    deps = [":headers"],
)

cc_library(
    name = "attention",
    srcs = ["cpu.c"],
    visibility = ["//kernels:__pkg__"],
    deps = [
        ":cuda",
        ":headers",
        ":rows",
    ],
)
