name: wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  wheel:
    name: ${{ matrix.os }}, ${{ matrix.python }}
    runs-on: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, macos-15-intel, windows-latest]
        # One wheel serves every Python with the GIL. A free-threaded one needs its own.
        python: ["3.14", "3.14t"]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - uses: PyO3/maturin-action@v1
        with:
          args: --release --locked --out dist --interpreter ${{ runner.os == 'Linux' && matrix.python || 'python' }}
          manylinux: "2_28"
          rust-toolchain: stable
      - name: Check which libraries the wheel needs
        if: runner.os == 'Linux'
        run: pipx run auditwheel show dist/*.whl
      - name: Test the wheel against the textbook, the saved models and many threads
        run: |
          python -m pip install dist/*.whl pandas pytest scikit-learn
          python -m pytest tests/test_{textbook,releases,python_threads}.py
          python tests/platforms/fingerprints.py > fingerprints.txt
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.os }}-${{ matrix.python }}
          path: dist
      - uses: actions/upload-artifact@v4
        with:
          name: fingerprints-${{ matrix.os }}-${{ matrix.python }}
          path: fingerprints.txt

  same-models:
    needs: wheel
    runs-on: ubuntu-latest
    steps:
      - uses: actions/download-artifact@v5
        with:
          pattern: fingerprints-*
      - run: >
          diff --strip-trailing-cr --from-file fingerprints-ubuntu-latest-3.14/fingerprints.txt
          ./*/fingerprints.txt

  source:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: PyO3/maturin-action@v1
        with:
          command: sdist
          args: --out dist
      - uses: actions/upload-artifact@v4
        with:
          name: source
          path: dist
