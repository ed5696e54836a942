//! Reading and writing whole files.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Refuses, ahead of long work, a path that no file can have.
pub fn check_place(path: &Path) -> Result<()> {
    let (full, shown) = (std::path::absolute(path)?, path.display());
    ensure!(full.parent().is_some_and(Path::is_dir), "the folder of {shown} does not exist");
    ensure!(!full.is_dir(), "{shown} is a folder");
    Ok(())
}

/// Replaces a file at one stroke, since it may also have been an input.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    replace(path, bytes).with_context(|| format!("cannot write {}", path.display()))
}

fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let old = path.metadata().ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return fs::write(path, bytes);
    }
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let folder = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
    let made =
        tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder);
    // The temporary name would mean nothing to the user.
    let mut file = made.map_err(|error| error.kind())?;
    if let Some(old) = old {
        // Renaming would replace even a file that is protected from writing.
        File::options().write(true).open(&path)?;
        file.as_file().set_permissions(old.permissions())?;
    }
    file.as_file_mut().write_all(bytes)?;
    Ok(file.persist(&path).map(drop)?)
}
