# conda env create -f environment.yml && conda activate tileflow
name: tileflow
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - cloudpickle>=3.0
  - dask-core>=2025.5.1
  - distributed>=2025.5.1
  - lazy-loader>=0.4
  - locket>=1.0
  - matplotlib-base>=3.10
  - netcdf4>=1.7
  - numba>=0.61
  - numpy>=2.1.2
  - onnx>=1.20
  - pandas>=2.2
  - plotly>=6.0
  - psutil>=5.9
  - python-xxhash>=3.4
  - rich>=13
  - safetensors>=0.4
  - scipy>=1.13
  - typer>=0.18
  - xarray>=2025.4
  - zarr>=3.0
  - pip
  - pip:
      - -e .[test]
