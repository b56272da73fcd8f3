# A C++ host that knows only the public headers: it loads libhopkit.so at run time.
cc_binary(
    name = "serve",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    linkopts = ["-pthread"],
    deps = ["//include"],
)
