//! Programs as bytes.
//!
//! The bytes are [`MAGIC`], the format's version in 32 little-endian bits, the BLAKE3 hash of the
//! rest, and a [`Document`] as `postcard` writes it. A document is a script of definitions and
//! directives. Reading one plays the script through the checks that a user's own would meet, so no
//! bytes can make a program that a user could not have written.

mod document;
mod operations;
mod read;
mod write;

use self::document::Document;
use crate::{Constant, Input, Program, Result, bail, ensure};

const MAGIC: &[u8; 8] = b"MANYPIPE";
const VERSION: u32 = 1;

/// A program that has been read back.
pub struct Restored {
    pub program: Program,
    /// How many of its inputs a call gives.
    pub given: usize,
    /// The elements that came with each input.
    pub contents: Vec<Option<Constant>>,
}

impl Program {
    /// The definitions, the schedule and the values of the parameters, with what else a
    /// [`Restored`] has.
    pub fn to_bytes(&self, given: usize, contents: Vec<Option<Constant>>) -> Result<Vec<u8>> {
        let document = write::document(self, given, contents)?;
        let body = postcard::to_stdvec(&document).expect("plain data can be written to memory");
        Ok([MAGIC, &VERSION.to_le_bytes()[..], blake3::hash(&body).as_bytes(), &body].concat())
    }

    /// `replace` sees each new input with its position, and may give one to use in its place.
    pub fn from_bytes(
        bytes: &[u8],
        replace: impl FnMut(usize, &Input) -> Option<Input>,
    ) -> Result<Restored> {
        let Some((version, rest)) = bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk)
        else {
            bail!("the bytes are not a pipeline that Manylane serialized");
        };
        let version = u32::from_le_bytes(*version);
        ensure!(version == VERSION, "the serialized pipeline has format {version}, not {VERSION}");
        let body = rest.split_first_chunk().filter(|(hash, body)| blake3::hash(body) == **hash);
        let read = body.and_then(|(_, body)| postcard::take_from_bytes::<Document>(body).ok());
        let Some((document, [])) = read else { bail!("the serialized pipeline is damaged") };
        read::restore(document, replace).map_err(|error| {
            crate::Error::new(format!("the serialized pipeline cannot be used: {error}"))
        })
    }
}
