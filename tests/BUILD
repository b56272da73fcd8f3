# The C++ tests. They see only the public headers, and open the plugin named by $HOPKIT_LIBRARY, so
# a binary can be copied to another machine and run there. Tests that need a GPU have Cuda in their
# names, and those too big for a sanitizer have Huge.

package(default_testonly = True)

ENV = {"HOPKIT_LIBRARY": "$(rootpath //:libhopkit.so)"}

# Test bodies only arrange calls, and compile several times faster unoptimised.
QUICK_COPTS = [
    "-O0",
    "-U_FORTIFY_SOURCE",
]

cc_library(
    name = "support",
    srcs = glob(["support/*.cc"]),
    hdrs = glob(["support/*.h"]),
    copts = ["-O1"],
    visibility = [":__subpackages__"],
    deps = [
        "//bazel:cudart",
        "//include",
        "@googletest//:gtest_main",
    ],
)

cc_library(
    name = "reference",
    srcs = glob(["reference/*.cc"]),
    hdrs = glob(["reference/*.h"]),
    deps = [":support"],
)

# Compiled once for the runs under each instruction set.
cc_library(
    name = "ops",
    srcs = glob([
        "ops/*.cc",
        "ops/*.h",
    ]),
    copts = QUICK_COPTS,
    deps = [
        ":reference",
        ":support",
    ],
    alwayslink = True,
)

cc_test(
    name = "ops_test",
    data = ["//:libhopkit.so"],
    env = ENV,
    deps = [":ops"],
)

[
    cc_test(
        name = "ops_%s_test" % isa,
        args = ["--gtest_filter=-*Cuda*:*Huge*"],
        data = ["//:libhopkit.so"],
        env = ENV | {"HOPKIT_ISA": isa},
        deps = [":ops"],
    )
    for isa in [
        "portable",
        "avx2",
    ]
]

cc_library(
    name = "schema_text",
    srcs = ["abi/schema_text.cc"],
    hdrs = ["abi/schema_text.h"],
    deps = ["//include"],
)

cc_binary(
    name = "dump_schemas",
    srcs = ["abi/dump_schemas.cc"],
    data = ["//:libhopkit.so"],
    env = ENV,
    deps = [
        ":schema_text",
        ":support",
    ],
)

# The dump is compiled in, so that the test binary needs no file beside it.
genrule(
    name = "schemas_inc",
    srcs = ["abi/schemas.txt"],
    outs = ["abi/schemas.inc"],
    cmd = """{ printf 'R"schemas('; cat $<; echo ')schemas"'; } >$@""",
)

cc_library(
    name = "samples",
    srcs = ["abi/samples.cc"],
    hdrs = ["abi/samples.h"],
    copts = QUICK_COPTS,
    visibility = [":__subpackages__"],
    deps = [":support"],
)

cc_test(
    name = "abi_test",
    srcs = glob(["abi/*_test.cc"]) + ["abi/schemas.inc"],
    copts = QUICK_COPTS,
    data = ["//:libhopkit.so"],
    env = ENV,
    deps = [
        ":samples",
        ":schema_text",
        ":support",
    ],
)

genrule(
    name = "readme_c",
    srcs = ["//:README.md"],
    outs = ["readme_example.c"],
    cmd = """sed -n '/^```c$$/,/^```$$/{/^```/d;s/int main/int readme_main/;p}' $< >$@""",
)

cc_test(
    name = "readme_test",
    srcs = [
        "readme_test.cc",
        ":readme_c",
    ],
    data = ["//:libhopkit.so"],
    env = {"LD_LIBRARY_PATH": "."},
    deps = [
        "//include",
        "@googletest//:gtest_main",
    ],
)
