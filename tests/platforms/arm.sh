#!/usr/bin/env bash
# Builds for Arm Linux, and runs the result under QEMU.
# Needs micromamba, and Debian's qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross.
target=aarch64-unknown-linux-gnu
source tests/platforms/common.sh
source tests/platforms/cross_compiler.sh

export QEMU_LD_PREFIX=/usr/aarch64-linux-gnu
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER=qemu-aarch64
CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
  cross cargo test --quiet --features capi --lib --tests

cross build_manylinux --out "$work/dist"
"$native/auditwheel" show "$work"/dist/*.whl
conda_environment "$work/python" --platform linux-aarch64 --no-pyc "python=$(cat .python-version)" libstdcxx
install_for "$work/site" manylinux_2_{17,27,28,34}_aarch64

python() { PYTHONPATH=$work/site qemu-aarch64 "$work/python/bin/python" "$@"; }
python tests/platforms/fingerprints.py > "$work/fingerprints.txt"
compare_fingerprints "$work/fingerprints.txt"
python -m pytest -q tests/test_textbook.py tests/test_releases.py
