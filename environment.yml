name: cudaenv
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python >=3.10
  - libmambapy >=2.3.3,<2.7
  - pip
  - pip:
      - .
