"""cuda_library: compiles .cu files with nvcc; an empty library where there is no nvcc."""

load("@bazel_tools//tools/cpp:toolchain_utils.bzl", "find_cpp_toolchain", "use_cpp_toolchain")
load("@local_cuda//:defs.bzl", "NVCC", "NVCC_VERSION")

_GENCODE = [
    "-gencode=arch=compute_80,code=sm_80",
    "-gencode=arch=compute_90,code=[sm_90,compute_90]",
]

# The PTX stays that of 9.0, which also serves the GPUs between 9.0 and 12.0. Needs CUDA 12.8.
_RELEASE_GENCODE = _GENCODE + [
    "-gencode=arch=compute_75,code=sm_75",
    "-gencode=arch=compute_120,code=sm_120",
    "--compress-mode=size",
]

def _cuda_objects_impl(ctx):
    cc = cc_common.merge_compilation_contexts(
        compilation_contexts = [d[CcInfo].compilation_context for d in ctx.attr.deps],
    )
    gencode = _RELEASE_GENCODE if ctx.var.get("gpus") == "all" else _GENCODE
    objects = []
    for src in ctx.files.srcs:
        obj = ctx.actions.declare_file("_cuda/%s/%s.pic.o" % (ctx.label.name, src.basename))
        args = ctx.actions.args()
        args.add_all(["-c", src, "-o", obj, "-std=c++17", "-O3", "-I.", "-DCCCL_DISABLE_NVTX"] + gencode)

        # Every fused multiply-add is written out, so that equal source gives equal bits.
        args.add("--fmad=false")
        if ctx.var.get("werror") == "1":
            args.add_all(["-Werror=all-warnings", "-Xcompiler=-Wall,-Wextra,-Werror,-Wno-missing-field-initializers"])
        args.add("-ccbin", find_cpp_toolchain(ctx).compiler_executable)
        args.add("-Xcompiler=-fPIC,-fvisibility=hidden")
        args.add_all(cc.includes, format_each = "-I%s")
        args.add_all(cc.system_includes, before_each = "-isystem")
        args.add_all(cc.defines, format_each = "-D%s")
        ctx.actions.run(
            executable = NVCC,
            arguments = [args],
            inputs = depset([src] + ctx.files.hdrs, transitive = [cc.headers]),
            outputs = [obj],
            # The version is part of the action key, so a new toolkit recompiles.
            env = {"NVCC_VERSION": NVCC_VERSION, "PATH": "/usr/bin:/bin"},
            mnemonic = "Nvcc",
        )
        objects.append(obj)
    return [DefaultInfo(files = depset(objects))]

_cuda_objects = rule(
    implementation = _cuda_objects_impl,
    attrs = {
        "deps": attr.label_list(providers = [CcInfo]),
        "hdrs": attr.label_list(allow_files = [".cuh"]),
        "srcs": attr.label_list(allow_files = [".cu"]),
        "_cc_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
    },
    toolchains = use_cpp_toolchain(),
)

def if_cuda(values, otherwise = []):
    """Gives `values` in a build with CUDA, and `otherwise` without nvcc or under --config=cpu."""
    return select({
        "//bazel:cpu_only": otherwise,
        "//conditions:default": values if NVCC else otherwise,
    })

def cuda_library(name, srcs, hdrs = [], deps = [], **kwargs):
    """A cc_library of nvcc-compiled objects.

    Args:
      name: target name.
      srcs: the .cu files.
      hdrs: the .cuh files that they alone include.
      deps: libraries that hold every other header the sources include.
      **kwargs: passed to cc_library.
    """
    _cuda_objects(name = name + "_objects", srcs = if_cuda(srcs), hdrs = hdrs, deps = deps)
    native.cc_library(
        name = name,
        srcs = if_cuda([name + "_objects"]),
        deps = if_cuda(deps + ["@local_cuda//:cudart"]),
        linkstatic = True,
        **kwargs
    )
