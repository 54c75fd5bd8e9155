name: normviz
channels:
  - conda-forge
dependencies:
  - python>=3.11,<3.14
  - pip
  # The rest comes from PyPI, at the versions that pyproject.toml names.
  - pip:
      - .
