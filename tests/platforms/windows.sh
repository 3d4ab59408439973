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

export WINEPREFIX=$work/wine WINEDEBUG=-all
wine winecfg -v win10

# Wine 8 lacks the library from which Rust takes random numbers, so an older function stands in.
system=$WINEPREFIX/drive_c/windows/system32
x86_64-w64-mingw32-gcc -shared -o "$system/bcryptprimitives.dll" -x c - -ladvapi32 <<'END'
unsigned char SystemFunction036(void *bytes, unsigned long length);
int ProcessPrng(void *bytes, unsigned long length) { return SystemFunction036(bytes, length); }
END

export CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUNNER=wine
cross cargo test --quiet --features capi --lib --tests

cross "$native/maturin" build --release --out "$work/dist"
conda_environment "$work/python" --platform win-64 --no-pyc "python=$(cat .python-version)"
install_for "$work/python/Lib/site-packages" win_amd64

# NumPy needs functions that only Microsoft's own C library has, and it comes with this Python.
# Python's queries of WMI would abort Wine 8, so WMI is turned off. Its output goes through pipes,
# because it cannot start under Wine if that is a file.
python() {
  WINEDLLOVERRIDES="ucrtbase=n,b;wbemprox=d" wine "$work/python/python.exe" "$@" < /dev/null 2> >(cat >&2) | cat
}
python tests/platforms/fingerprints.py > "$work/fingerprints.txt"
compare_fingerprints "$work/fingerprints.txt"
python -m pytest -q -k 'not onnx' tests/test_{textbook,releases,files,saving,python_threads}.py
