load("//bazel:cuda.bzl", "cuda_library")
load("//bazel:isa.bzl", "isa_library")

cc_library(
    name = "headers",
    hdrs = glob(["*.h"]),
    textual_hdrs = ["fold.inc"],
    deps = [
        "//kernels/common",
        "//kernels/message",
        "//kernels/runs",
        "//kernels/runtime",
    ],
)

isa_library(
    name = "fold",
    srcs = ["fold.c"],
    deps = [":headers"],
)

LANES = [
    "accumulator.cuh",
    "form.cuh",
    "lanes.cuh",
]

cuda_library(
    name = "by_runs",
    srcs = ["by_runs.cu"],
    hdrs = LANES + ["window.cuh"],
    deps = [":headers"],
)

cuda_library(
    name = "cuda",
    srcs = ["cuda.cu"],
    hdrs = LANES + [
        "reduce.cuh",
        "tile.cuh",
    ],
    deps = [
        ":by_runs",
        ":headers",
    ],
)

cc_library(
    name = "spmm",
    srcs = [
        "by_rows.c",
        "by_runs.c",
        "cpu.c",
    ],
    visibility = ["//kernels:__pkg__"],
    deps = [
        ":cuda",
        ":fold",
        ":headers",
    ],
)
