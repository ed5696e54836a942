//! Program binaries.
//!
//! A binary holds what is needed to compile a program again, and no machine code, which the cache
//! keeps. So it stays valid when Manylane or the processor changes. Its bytes are [`MAGIC`], the
//! format's version in 32 little-endian bits, the BLAKE3 hash of the rest, and a [`Binary`] as
//! `postcard` writes it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Device, Result, bail, ensure};

const MAGIC: &[u8; 8] = b"MANYLANE";
const VERSION: u32 = 1;

/// How far a program has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BinaryKind {
    Object,
    Library,
    Executable,
}

/// A program for one device, in the form that can be stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binary {
    pub(super) kind: BinaryKind,
    /// Preprocessing has already taken the width of a pointer into account.
    pub(super) address_bits: u32,
    pub(super) units: Vec<Unit>,
}

/// One translation unit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Unit {
    pub code: Code,
    pub options: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Code {
    /// OpenCL C. In a binary, it has been preprocessed.
    Source(Vec<u8>),
    /// SPIR-V, and the values of specialization constants by id.
    Il(Vec<u8>, BTreeMap<u32, Vec<u8>>),
}

impl Binary {
    pub fn encode(&self) -> Vec<u8> {
        let body = postcard::to_stdvec(self).expect("plain data can be written to memory");
        [MAGIC, &VERSION.to_le_bytes()[..], blake3::hash(&body).as_bytes(), &body].concat()
    }

    /// Reads a binary that is to run on `device`.
    pub fn decode(bytes: &[u8], device: &Device) -> Result<Binary> {
        let Some((version, rest)) = bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk)
        else {
            bail!(InvalidBinary, "not a program binary of Manylane's");
        };
        let version = u32::from_le_bytes(*version);
        ensure!(
            version == VERSION,
            InvalidBinary,
            "the binary has format {version}, not {VERSION}"
        );
        let body = rest.split_first_chunk().filter(|(hash, body)| blake3::hash(body) == **hash);
        let read = body.and_then(|(_, body)| postcard::take_from_bytes::<Binary>(body).ok());
        let Some((binary, [])) = read else { bail!(InvalidBinary, "the binary is damaged") };
        let made_for = binary.address_bits;
        let bits = device.info().target.address_bits();
        ensure!(
            made_for == bits,
            InvalidBinary,
            "the binary is for {made_for}-bit pointers, not {bits}-bit"
        );
        Ok(binary)
    }
}
