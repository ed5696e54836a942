//! An array of numbers in the host's memory, and the files that hold one.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail};

use super::{npy, picture};
use crate::cli::read_file;
use crate::number::Number;

pub struct Array {
    /// Three lanes are packed.
    pub element: Number,
    /// In elements, x first.
    pub extent: Vec<usize>,
    pub bytes: Vec<u8>,
}

/// What the reader of a file is to make of it.
#[derive(Clone, Copy)]
pub enum Wanted {
    /// The user named the type.
    Named(Number),
    /// The type that the kernel points to.
    Declared(Number),
    /// The pixels of an image with so many dimensions.
    Pixels(usize),
    Anything,
}

#[derive(Clone, Copy)]
pub enum Format {
    Npy,
    Png,
}

impl Format {
    /// The format to write.
    pub fn of(path: &Path) -> Result<Format> {
        match path.extension().and_then(|e| e.to_str()).map(str::to_lowercase).as_deref() {
            Some("npy") => Ok(Format::Npy),
            Some("png") => Ok(Format::Png),
            _ => bail!("the name of an output ends in .npy or .png"),
        }
    }
}

impl Array {
    /// Knows the format by the file's contents.
    pub fn load(path: &Path, wanted: Wanted) -> Result<Array> {
        let bytes = read_file(path)?;
        let array = if bytes.starts_with(npy::MAGIC) {
            npy::decode(&bytes, wanted)
        } else {
            picture::decode(&bytes, wanted)
        };
        array.with_context(|| format!("in {}", path.display()))
    }

    /// Replaces the file at one stroke, since it may also have been an input.
    pub fn save(&self, path: &Path) -> Result<()> {
        let bytes = match Format::of(path)? {
            Format::Npy => npy::encode(self)?,
            Format::Png => picture::encode(self)?,
        };
        let write = || -> Result<()> {
            let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
            let mode =
                path.metadata().map_or(PermissionsExt::from_mode(0o666), |old| old.permissions());
            let folder = path.parent().context("it is a folder")?;
            let mut file = tempfile::Builder::new().permissions(mode).tempfile_in(folder)?;
            file.write_all(&bytes)?;
            Ok(file.persist(&path).map(drop)?)
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }
}
