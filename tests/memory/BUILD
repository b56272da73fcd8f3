# Tests that need the process's heap, or the GPU, to themselves.
cc_test(
    name = "memory_test",
    timeout = "long",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    copts = ["-O1"],
    data = ["//:libhopkit.so"],
    env = {"HOPKIT_LIBRARY": "$(rootpath //:libhopkit.so)"},
    tags = ["exclusive"],
    deps = [
        "//tests:samples",
        "//tests/fuzz:arguments",
    ],
)
