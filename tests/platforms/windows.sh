#!/usr/bin/env bash
# Builds for Windows, and runs the result under Wine.
# Needs micromamba, and Debian's gcc-mingw-w64-x86-64-win32, wine and wine64.
target=x86_64-pc-windows-gnu
source tests/platforms/common.sh
source tests/platforms/cross_compiler.sh

# Rust links these two objects into every program, and Cargo does not build them.
mkdir -p "$rust/lib/rustlib/$target/lib"
for name in rsbegin rsend; do
  RUSTC_BOOTSTRAP=1 "$rust/bin/rustc" --target $target --emit obj \
    -o "$rust/lib/rustlib/$target/lib/$name.o" "$rust/lib/rustlib/src/rust/library/rtstartup/$name.rs"
done

# Wine 8 lacks the library from which Rust takes random numbers, so an older function stands in.
x86_64-w64-mingw32-gcc -shared -o "$work/bcryptprimitives.dll" -x c - -ladvapi32 <<'END'
unsigned char SystemFunction036(void *bytes, unsigned long length);
int ProcessPrng(void *bytes, unsigned long length) { return SystemFunction036(bytes, length); }
END

export WINEPREFIX=$work/wine WINEPATH=$work WINEDEBUG=-all
export CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUNNER=wine
wine winecfg -v win10
cross cargo test --quiet --features capi --lib --tests

cross "$native/maturin" build --release --out "$work/dist"
conda_environment "$work/python" --platform win-64 --no-pyc "python=$(cat .python-version)"
install_for "$work/python/Lib/site-packages" win_amd64

# NumPy needs functions that only Microsoft's own C library has, and it comes with this Python.
python() { WINEDLLOVERRIDES=ucrtbase=n,b wine "$work/python/python.exe" "$@" < /dev/null | cat; }
python tests/platforms/fingerprints.py > "$work/fingerprints.txt"
compare_fingerprints "$work/fingerprints.txt"
python -m pytest -q tests/test_{textbook,releases,files,saving}.py
