load("//bazel:headers.bzl", "headers_of")

cc_library(
    name = "bridge",
    hdrs = ["bridge.h"],
    deps = ["//include"],
)

cc_binary(
    name = "_core.abi3.so",
    srcs = glob([
        "core/*.c",
        "core/*.h",
    ]),
    copts = ["-fvisibility=hidden"],
    linkopts = ["-pthread"],
    linkshared = True,
    deps = [
        ":bridge",
        "//include",
        "@cpython//:headers",
    ],
)

# Apart from the module above, because XLA keeps a version of its interface for only a year.
cc_binary(
    name = "libhopkit_xla.so",
    srcs = glob([
        "xla/*.c",
        "xla/*.h",
    ]),
    copts = ["-fvisibility=hidden"],
    linkshared = True,
    deps = [
        ":bridge",
        "//include",
    ],
)

SOURCES = glob([
    "hopkit/**/*.py",
    "hopkit/*.pyi",
]) + ["hopkit/py.typed"]

headers_of(
    name = "headers",
    library = "//include",
)

# bazel-bin/python/package/hopkit: the package as it is installed, ready to import.
genrule(
    name = "package",
    srcs = SOURCES + [
        ":_core.abi3.so",
        ":libhopkit_xla.so",
        "//:libhopkit.so",
        ":headers",
    ],
    outs = ["package/" + source for source in SOURCES] + [
        "package/hopkit/_core.abi3.so",
        "package/hopkit/libhopkit_xla.so",
        "package/hopkit/libhopkit.so",
        "package/hopkit/include/dlpack/dlpack.h",
        "package/hopkit/include/hopkit/hopkit.h",
        "package/hopkit/include/hopkit/host.h",
    ],
    cmd = "set -- $(OUTS); for source in $(SRCS); do cp $$source $$1; shift; done",
    visibility = ["//visibility:public"],
)
