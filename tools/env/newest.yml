# The newest PyTorch on conda-forge, for `./dev test torches`. Raise it with each release.
channels: [conda-forge]
dependencies:
  - python=3.13
  - pip
  - pytest
  - numpy>=2.1
  - scipy
  - pytorch=2.14=cpu_mkl*
  - pip:
      - torch-geometric==2.8.*
