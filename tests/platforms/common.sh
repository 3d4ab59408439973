# What the scripts in this folder share. They run on x86-64 Linux, from the project's root, after
# `make` has built the package there. All that they download or build goes into `$work`.
set -euo pipefail

work=$PWD/target/platforms/$(basename "$0" .sh)
native=$PWD/.venv/bin
mkdir -p "$work"

# Makes an environment from conda-forge's packages, unless an earlier run has made it.
conda_environment() {
  local prefix=$1
  shift
  [ -d "$prefix" ] || micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "$@"
}

# Builds a wheel that needs only glibc 2.28, whatever this machine has. Zig links against that one.
build_manylinux() {
  PATH=$native:$PATH maturin build --release --zig --compatibility manylinux_2_28 "$@"
}

# Installs the newly built wheel and the packages that the tests import, for another platform.
install_for() {
  local site=$1 platforms=() platform
  shift
  for platform; do platforms+=(--platform "$platform"); done
  local install=("$native/pip" install --quiet --no-warn-conflicts --target "$site" --only-binary :all: "${platforms[@]}")
  [ -d "$site/pytest" ] || "${install[@]}" "$work"/dist/*.whl colorama pandas pytest scikit-learn tzdata
  "${install[@]}" --upgrade --no-deps "$work"/dist/*.whl
}

# Fails unless the fingerprints in a file are those of this machine's own build.
compare_fingerprints() {
  "$native/python" tests/platforms/fingerprints.py | diff --strip-trailing-cr - "$1"
  echo "All $(wc -l < "$1") fingerprints equal those of the native build."
}
