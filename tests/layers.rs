//! Each module imports only from those that `lib.rs` declares before it, so data flows one way.

use std::fs;
use std::path::{Path, PathBuf};

/// The top-level modules, in the order of their declarations.
fn layers(lib: &str) -> Vec<&str> {
    let declarations = lib.lines().map(|line| line.trim_start_matches("pub "));
    declarations.filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';')).collect()
}

fn rust_files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| rust_files(&entry.unwrap().path())).collect(),
        Err(_) => path.exists().then(|| path.to_owned()).into_iter().collect(),
    }
}

/// The name after each `crate::` in a file's code, leaving out comments and unit tests.
fn imports(source: &str) -> Vec<&str> {
    let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let lines = code.lines().filter(|line| !line.trim_start().starts_with("//"));
    let paths = lines.flat_map(|line| line.split("crate::").skip(1));
    paths
        .map(|path| path.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap())
        .collect()
}

#[test]
fn imports_go_down_the_layers() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let lib = fs::read_to_string(src.join("lib.rs")).unwrap();
    let layers = layers(&lib);
    let position = |name: &str| layers.iter().position(|&layer| layer == name);
    assert!(position("shap") < position("binning"), "serving must not be able to import training");

    let mut n_checked = 0;
    // The bindings are the top layer, and may use whatever the crate exports.
    for (at, layer) in layers[..position("capi").unwrap()].iter().enumerate() {
        let mut files = rust_files(&src.join(layer));
        files.extend(rust_files(&src.join(layer).with_extension("rs")));
        for file in files.iter().filter(|file| !file.ends_with("tests.rs")) {
            for name in imports(&fs::read_to_string(file).unwrap()) {
                let is_below = position(name).is_some_and(|other| other <= at);
                assert!(is_below, "{} imports crate::{name}", file.display());
                n_checked += 1;
            }
        }
    }
    assert!(n_checked > 100);
}
