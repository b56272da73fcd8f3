# Each target is linked twice: as a short seeded test, and with libFuzzer for ./dev fuzz.

package(default_testonly = True)

cc_library(
    name = "target",
    hdrs = [
        "choices.h",
        "target.h",
    ],
    deps = ["//tests:support"],
)

cc_library(
    name = "arguments",
    srcs = [
        "arguments.cc",
        "contents.cc",
        "contents.h",
        "resize.cc",
    ],
    hdrs = ["arguments.h"],
    copts = ["-O1"],
    visibility = ["//tests/memory:__pkg__"],
    deps = [
        ":target",
        "//tests:samples",
    ],
)

cc_library(
    name = "call",
    srcs = ["call.cc"],
    copts = ["-O1"],
    deps = [":arguments"],
)

cc_library(
    name = "readers",
    srcs = ["readers.cc"],
    copts = ["-O1"],
    deps = [
        ":target",
        "//examples/pagerank:readers",
    ],
)

cc_library(
    name = "seeded",
    srcs = ["seeded_test.cc"],
    copts = ["-O1"],
    deps = [":target"],
    alwayslink = True,
)

cc_library(
    name = "libfuzzer",
    srcs = ["libfuzzer.cc"],
    copts = ["-O1"],
    deps = [":target"],
    alwayslink = True,
)

ENV = {"HOPKIT_LIBRARY": "$(rootpath //:libhopkit.so)"}

TARGETS = [
    "call",
    "readers",
]

[
    cc_test(
        name = target + "_test",
        data = ["//:libhopkit.so"],
        env = ENV,
        deps = [
            ":" + target,
            ":seeded",
        ],
    )
    for target in TARGETS
]

[
    cc_binary(
        name = target + "_fuzzer",
        data = ["//:libhopkit.so"],
        env = ENV,
        linkopts = ["-fsanitize=fuzzer"],
        tags = ["manual"],
        deps = [
            ":" + target,
            ":libfuzzer",
        ],
    )
    for target in TARGETS
]
