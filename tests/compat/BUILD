# A host that was written against the first header, and sees no other. Neither it nor abi1/hopkit
# may change: they stand for the programs that users have already compiled.
cc_test(
    name = "old_host_test",
    srcs = [
        "abi1/hopkit/hopkit.h",
        "abi1/hopkit/host.h",
        "old_host.c",
    ],
    data = ["//:libhopkit.so"],
    env = {"HOPKIT_LIBRARY": "./$(rootpath //:libhopkit.so)"},
    includes = ["abi1"],
    linkopts = ["-ldl"],
    deps = ["@dlpack"],
)
