"""isa_library: compiles the same sources once for each instruction set (kernels/common/simd.h)."""

# A processor with AVX2 but no prefetch for writing ignores that instruction.
_AVX2 = ["-mavx2", "-mfma", "-mf16c", "-mprfchw"]
_X86_COPTS = {
    "avx2": _AVX2 + ["-DHK_ISA_AVX2_FILE"],
    "avx512": _AVX2 + ["-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-DHK_ISA_AVX512_FILE"],
}

# -O2 does not vectorise a loop whose length is unknown.
_COPTS = ["-ftree-vectorize", "-ffp-contract=off"]

def isa_library(name, srcs, deps, copts = []):
    """The portable build of `srcs`, and on x86-64 the AVX2 and AVX-512 builds too.

    Args:
      name: target name.
      srcs: C files that name what they export with HK_FOR_ISA.
      deps: their dependencies.
      copts: further options for every build.
    """
    for isa, isa_copts in _X86_COPTS.items():
        native.cc_library(
            name = "%s_%s" % (name, isa),
            srcs = srcs,
            copts = _COPTS + isa_copts + copts,
            tags = ["manual"],
            deps = deps,
        )
    native.cc_library(
        name = name,
        srcs = srcs,
        copts = _COPTS + copts,
        deps = deps + select({
            "//bazel:x86_64": [":%s_%s" % (name, isa) for isa in _X86_COPTS],
            "//conditions:default": [],
        }),
    )
