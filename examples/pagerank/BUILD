POSIX = ["_POSIX_C_SOURCE=200809L"]

READERS = [
    "edge_list.c",
    "file.c",
    "graph.c",
    "matrix_market.c",
    "reader.c",
    "support.c",
    "text.c",
]

# From a file to a graph, with no need of the plugin.
cc_library(
    name = "readers",
    srcs = READERS,
    hdrs = [
        "file.h",
        "graph.h",
        "reader.h",
        "support.h",
        "text.h",
    ],
    local_defines = POSIX,
    visibility = ["//tests/fuzz:__pkg__"],
)

# A host that knows only the public headers: it loads libhopkit.so at run time.
cc_binary(
    name = "pagerank",
    srcs = glob(
        [
            "*.c",
            "*.h",
        ],
        exclude = READERS,
    ),
    local_defines = POSIX,
    deps = [
        ":readers",
        "//include",
    ],
)
