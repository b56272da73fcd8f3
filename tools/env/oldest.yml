# The oldest Python, NumPy and PyTorch that hopkit.torch supports, for a test of the built wheel.
channels: [conda-forge]
dependencies:
  - python=3.10
  - pip
  - pytest
  - numpy<2
  - scipy
  - pytorch=2.4=cpu_mkl*
