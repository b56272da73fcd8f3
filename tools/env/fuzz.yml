# libFuzzer, and the compiler that instruments code for it.
channels: [conda-forge]
dependencies:
  - clang=19
  - compiler-rt=19
  - llvm-tools=19 # names the frames of a report
