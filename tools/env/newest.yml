# The newest PyTorch on conda-forge and the newest PyG, for `./dev test frameworks`. Raise them with each release.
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
