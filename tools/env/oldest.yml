# The oldest Python, PyTorch and PyG that hopkit supports, for `./dev test frameworks`.
channels: [conda-forge]
dependencies:
  - python=3.10
  - pip
  - pytest
  - numpy<2
  - scipy
  - pytorch=2.4=cpu_mkl*
  - pytorch_geometric=2.7
  - pytorch_sparse # for its SparseTensor; the other environments show that it is not needed
