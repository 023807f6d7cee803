# Python 3.12 with ArviZ 1.x. On Python 3.11, pip gives ArviZ 0.23.
name: nrd_pyro
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pytorch-cpu
  - pyro-ppl
  - arviz>=1
  - h5netcdf
  - h5py
  - matplotlib-base
  - numba
  - scikit-learn
  - pytest
  - pip
  - pip:
      - -e .[test]
