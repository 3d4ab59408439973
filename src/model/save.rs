//! Writes a model's file so that an earlier one stays whole, and keeps its owner and mode.

use super::Ensemble;
use crate::error::Result;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

/// Linux follows this many symbolic links in a row, and other systems fewer.
const MAX_LINKS: usize = 40;
/// The system's number for "permission denied".
const PERMISSION_DENIED: i32 = if cfg!(windows) { 5 } else { 13 };

impl Ensemble {
    /// Writes the model to a file. Whatever goes wrong, an earlier file there stays whole.
    ///
    /// A read-only file is refused, a symbolic link is followed, and a pipe or a device is written
    /// to. An error is the system's own, with its number.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        Ok(write(path.as_ref(), &self.try_to_bytes()?)?)
    }
}

fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    // Opening changes nothing, and lets the system say whether this process may write there.
    let mut file = match File::options().write(true).open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return replace(path, None, bytes),
        opened => opened?,
    };
    let earlier = file.metadata()?;
    if !earlier.is_file() {
        return file.write_all(bytes);
    }
    // The system lets root open any file, but one that was made read-only is not meant to change.
    if earlier.permissions().readonly() {
        return Err(io::Error::from_raw_os_error(PERMISSION_DENIED));
    }
    drop(file);
    replace(path, Some(earlier), bytes)
}

/// Writes a temporary file in the same directory, and then renames it.
fn replace(path: &Path, earlier: Option<Metadata>, bytes: &[u8]) -> io::Result<()> {
    let path = follow_links(path);
    let directory = path.parent().unwrap_or(&path);
    // `File::create_new` gives the usual permissions, where `tempfile` would give private ones.
    let mut temporary =
        tempfile::Builder::new().make_in(directory, |name| File::create_new(name))?;
    let file = temporary.as_file_mut();
    if let Some(earlier) = earlier {
        #[cfg(unix)]
        copy_owner(&earlier, file);
        file.set_permissions(earlier.permissions())?;
    }
    file.write_all(bytes)?;
    file.sync_all()?;
    temporary.persist(&path).map_err(|failure| failure.error)?;
    Ok(())
}

/// Where a chain of symbolic links ends. Unlike `canonicalize`, this needs no file to be there.
fn follow_links(path: &Path) -> PathBuf {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Ok(target) = path.read_link() else { break };
        // A relative target starts at the link's directory, and an absolute one replaces the path.
        path.pop();
        path.push(target);
    }
    path
}

/// Only root may give a file away, and only a member may give it to a group. Anybody else who may
/// write the file can still save, so each change is made where it is allowed.
#[cfg(unix)]
fn copy_owner(earlier: &Metadata, file: &File) {
    use std::os::unix::fs::{MetadataExt, fchown};
    fchown(file, None, Some(earlier.gid())).ok();
    fchown(file, Some(earlier.uid()), None).ok();
}
