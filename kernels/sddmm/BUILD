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

isa_library(
    name = "combine",
    srcs = ["combine.c"],
    deps = [":headers"],
)

cuda_library(
    name = "cuda",
    srcs = ["cuda.cu"],
    hdrs = glob(["*.cuh"]),
    deps = [":headers"],
)

cc_library(
    name = "sddmm",
    srcs = ["cpu.c"],
    visibility = ["//kernels:__pkg__"],
    deps = [
        ":combine",
        ":cuda",
        ":headers",
    ],
)
