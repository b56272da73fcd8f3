# The hosts and peers of the Python tests and the CPU benchmark.
channels: [conda-forge]
dependencies:
  - python=3.12
  - pip
  - pytest
  - pytest-xdist
  - numpy>=2.1
  - scipy
  - networkx
  - pytorch=2.10=cpu_mkl*
  - pytorch_geometric
  - jax=0.10
  - jaxlib=0.10=cpu*
