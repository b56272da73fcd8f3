# Every family of kernels. Families do not depend on each other; the ops in plugin/ combine them.
cc_library(
    name = "kernels",
    visibility = ["//plugin:__pkg__"],
    deps = [
        "//kernels/attention",
        "//kernels/common",
        "//kernels/contract",
        "//kernels/graph",
        "//kernels/match",
        "//kernels/message",
        "//kernels/partition",
        "//kernels/planner",
        "//kernels/runs",
        "//kernels/runtime",
        "//kernels/sample",
        "//kernels/scatter",
        "//kernels/sddmm",
        "//kernels/softmax",
        "//kernels/spmm",
        "//kernels/walk",
    ],
)
