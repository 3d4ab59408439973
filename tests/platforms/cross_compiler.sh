# Sets up a Rust that compiles for other platforms, and defines `cross`, which runs a tool with it.
#
# It comes from conda-forge, so that neither rustup nor its downloads are needed. The standard
# library is built from its source, which conda-forge has up to Rust 1.96.
rust=$PWD/target/platforms/rust
conda_environment "$rust" --no-deps {rust,rust-std-x86_64-unknown-linux-gnu,rust-src}=1.96.0

# Of all the dependencies, only smallvec needs a newer Rust, for allocators in a `Box`. A copy of it
# does without its conversions to `Box`, which rboost does not use.
if [ ! -d "$rust/smallvec" ]; then
  cargo vendor --quiet --locked "$work/vendor" > /dev/null
  mv "$work/vendor/smallvec" "$rust"
  rm -r "$work/vendor"
  sed -i -e '1i #![feature(allocator_api)] #![allow(unused)]' -e 's/pub fn into_boxed_slice/#[cfg(false)] &/' "$rust/smallvec/src/lib.rs"
  sed -i '/Allocator\] for Box</d' "$rust/smallvec/src/comparisons.rs"
  sed -i -z 's/impl[^\n]*\n *for Box<\[Item\], Heap>/#[cfg(false)] &/' "$rust/smallvec/src/conversions.rs"
fi

# rboost itself uses a few methods of integers that this Rust has, but not yet as stable ones.
features='-Zcrate-attr=feature(uint_bit_width,isolate_most_least_significant_one)'
cat > "$work/cargo.toml" <<END
paths = ["$rust/smallvec"]
unstable = { build-std = ["std", "panic_unwind"], profile-rustflags = true }
profile.test.package.rboost.rustflags = ["$features", "-Aunused-features"]
profile.release.package.rboost.rustflags = ["$features"]
END

cross() {
  PATH=$rust/bin:$PATH RUSTC_BOOTSTRAP=1 CARGO_TARGET_DIR=$work/build \
    "$@" --target "$target" --ignore-rust-version --config "$work/cargo.toml"
}
