//! An array of numbers in the host's memory, and the files that hold one.

use std::path::Path;

use anyhow::{Context, Result, bail};

use super::{npy, picture};
use crate::file;
use manylane_api::number::Number;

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
        let bytes = file::read(path)?;
        let array = if bytes.starts_with(npy::MAGIC) {
            npy::decode(&bytes, wanted)
        } else {
            picture::decode(&bytes, wanted)
        };
        array.with_context(|| format!("in {}", path.display()))
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        let bytes = match Format::of(path)? {
            Format::Npy => npy::encode(self)?,
            Format::Png => picture::encode(self)?,
        };
        file::write(path, &bytes)
    }
}
