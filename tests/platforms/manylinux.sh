#!/usr/bin/env bash
# Builds the x86-64 Linux wheels that can be handed out, one for Python with the GIL and one for
# free-threaded Python, and runs each on glibc 2.28. Needs micromamba.
source tests/platforms/common.sh

version=$(cat .python-version)
conda_environment "$work/abi3" "python=$version" pip
conda_environment "$work/cp${version/./}t" "python-freethreading=$version" pip
conda_environment "$work/glibc" sysroot_linux-64=2.28 libstdcxx
glibc=$work/glibc/x86_64-conda-linux-gnu/sysroot/lib64

for abi in abi3 "cp${version/./}t"; do
  python=$work/$abi/bin/python
  build_manylinux --interpreter "$python" --target-dir "$work/build" --out "$work/dist"
  wheel=$(ls "$work"/dist/*-"$abi"-*.whl)
  "$native/auditwheel" show "$wheel"
  "$python" -m pip install --quiet "$wheel" pandas pytest scikit-learn
  "$python" -m pip install --quiet --force-reinstall --no-deps "$wheel"

  "$glibc/ld-linux-x86-64.so.2" --library-path "$glibc:$work/glibc/lib" \
    "$python" tests/platforms/fingerprints.py > "$work/fingerprints.txt"
  compare_fingerprints "$work/fingerprints.txt"
  "$python" -m pytest -q tests/test_{python_threads,interrupts,process,releases}.py
done
