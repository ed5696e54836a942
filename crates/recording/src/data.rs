//! Bytes are kept in chunks that are named by their hash, so that each is stored once.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) const CHUNK_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Digest([u8; 16]);

impl Digest {
    pub fn of_bytes(bytes: &[u8]) -> Digest {
        Digest(*blake3::hash(bytes).as_bytes().first_chunk().expect("a hash has 32 bytes"))
    }

    pub fn of(value: &impl Serialize) -> Digest {
        Digest::of_bytes(&crate::file::serialize(value))
    }
}

/// Names some bytes in a [`Store`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Data {
    size: usize,
    chunks: Vec<Digest>,
}

impl Data {
    pub fn of(bytes: &[u8]) -> Data {
        let chunks = bytes.chunks(CHUNK_BYTES).map(Digest::of_bytes).collect();
        Data { size: bytes.len(), chunks }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub(crate) fn chunks(&self) -> &[Digest] {
        &self.chunks
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Store(HashMap<Digest, Arc<[u8]>>);

impl Store {
    pub fn add(&mut self, bytes: &[u8]) -> Data {
        let chunks = bytes.chunks(CHUNK_BYTES).map(|chunk| self.add_chunk(chunk)).collect();
        Data { size: bytes.len(), chunks }
    }

    pub(crate) fn add_chunk(&mut self, chunk: &[u8]) -> Digest {
        let digest = Digest::of_bytes(chunk);
        self.0.entry(digest).or_insert_with(|| chunk.into());
        digest
    }

    pub(crate) fn holds(&self, data: &Data) -> bool {
        let sizes = data.chunks.iter().map(|digest| self.0.get(digest).map(|chunk| chunk.len()));
        sizes.sum::<Option<usize>>() == Some(data.size)
    }

    /// # Panics
    /// If the data is of another recording.
    pub fn bytes(&self, data: &Data) -> Vec<u8> {
        data.chunks.iter().map(|digest| &*self.0[digest]).collect::<Vec<_>>().concat()
    }

    /// The chunks of all this data, once each, in the order of their first use.
    pub(crate) fn chunks_of<'a>(&self, data: impl IntoIterator<Item = &'a Data>) -> Vec<&[u8]> {
        let mut seen = HashSet::new();
        let digests = data.into_iter().flat_map(Data::chunks);
        digests.filter(|&digest| seen.insert(digest)).map(|digest| &*self.0[digest]).collect()
    }

    pub(crate) fn with_only<'a>(&self, data: impl IntoIterator<Item = &'a Data>) -> Store {
        let digests = data.into_iter().flat_map(Data::chunks);
        Store(digests.map(|digest| (*digest, self.0[digest].clone())).collect())
    }
}
