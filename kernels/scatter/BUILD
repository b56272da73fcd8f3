load("//bazel:cuda.bzl", "cuda_library")

cc_library(
    name = "headers",
    hdrs = ["scatter.h"],
    deps = [
        "//kernels/common",
        "//kernels/message",
        "//kernels/runtime",
    ],
)

cuda_library(
    name = "cuda",
    srcs = ["cuda.cu"],
    hdrs = glob(["*.cuh"]),
    deps = [":headers"],
)

cc_library(
    name = "scatter",
    srcs = ["cpu.c"],
    visibility = ["//kernels:__pkg__"],
    deps = [
        ":cuda",
        ":headers",
    ],
)
