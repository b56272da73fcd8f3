load("//bazel:plugin.bzl", "plugin_library")

# A third party's plugin, which knows only the public headers. docs/plugins.md builds it with cc.
plugin_library(
    name = "libcomponents.so",
    srcs = ["components.c"],
    deps = ["//include"],
)
