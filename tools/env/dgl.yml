# DGL, GraphBolt and torch-cluster on the CPU, as peers of the benchmarks. DGL's package asks for far
# more than it needs, so its needs are listed here and it is installed without them.
# no-deps: dgl=2.3.0=py311h1772aec_0
channels: [conda-forge]
dependencies:
  - python=3.11
  - pytorch=2.3.1=cpu_mkl*
  - pytorch_cluster=1.6.3
  - numpy<2
  - liburing=2.7
  - matplotlib-base
  - metis=5.1.1
  - networkx
  - pandas
  - psutil
  - pydantic
  - pytest
  - pyyaml
  - requests
  - scipy
  - setuptools<80
  - torchdata=0.7.1
  - tqdm
