load("//bazel:cuda.bzl", "cuda_library")
load("//bazel:isa.bzl", "isa_library")

cc_library(
    name = "headers",
    hdrs = glob(["*.h"]),
    textual_hdrs = ["rows.inc"],
    deps = [
        "//kernels/common",
        "//kernels/message",
        "//kernels/runtime",
    ],
)

isa_library(
    name = "rows",
    srcs = ["rows.c"],
    deps = [
        ":headers",
        "//kernels/vectors",
    ],
)

cuda_library(
    name = "cuda",
    srcs = ["cuda.cu"],
    hdrs = glob(["*.cuh"]),
    deps = [":headers"],
)

cc_library(
    name = "softmax",
    srcs = ["cpu.c"],
    visibility = ["//kernels:__pkg__"],
    deps = [
        ":cuda",
        ":headers",
        ":rows",
    ],
)
