//! The stored form: [`MAGIC`], the format's version in 32 little-endian bits, and one Zstandard
//! frame, with a checksum, of [`Contents`] as `postcard` writes it.

use std::borrow::Cow;
use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;

use crate::data::CHUNK_BYTES;
use crate::{Arg, Code, Launch, MemoryKind, Recording, Store};

const MAGIC: &[u8; 8] = b"MLRECORD";
const VERSION: u32 = 1;
const COMPRESSION_LEVEL: i32 = 6;

#[derive(Serialize, Deserialize)]
struct Contents<'a> {
    launches: Cow<'a, [Launch]>,
    omissions: Cow<'a, [String]>,
    #[serde(borrow)]
    chunks: Vec<&'a Bytes>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    #[error("this is not a recording")]
    NotARecording,
    #[error("the recording has format {0}, and this Manylane reads format {VERSION}")]
    Version(u32),
    #[error("the recording is damaged: {0}")]
    Damaged(&'static str),
    #[error("the recording does not fit in memory")]
    TooLarge,
}

pub(crate) fn serialize(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("plain data can be written to memory")
}

impl Recording {
    pub fn encode(&self) -> io::Result<Vec<u8>> {
        let header = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
        let mut encoder = zstd::Encoder::new(header, COMPRESSION_LEVEL)?;
        encoder.include_checksum(true)?;
        // A buffer's results often resemble its inputs, which lie a whole buffer earlier.
        encoder.long_distance_matching(true)?;
        encoder.write_all(&self.encode_plain())?;
        encoder.finish()
    }

    pub fn decode(bytes: &[u8]) -> Result<Recording, ReadError> {
        let header = bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk);
        let (version, frame) = header.ok_or(ReadError::NotARecording)?;
        let version = u32::from_le_bytes(*version);
        if version != VERSION {
            return Err(ReadError::Version(version));
        }
        let mut plain = Vec::new();
        match zstd::Decoder::new(frame).and_then(|mut it| it.read_to_end(&mut plain)) {
            Ok(_) => Recording::decode_plain(&plain),
            Err(error) if error.kind() == io::ErrorKind::OutOfMemory => Err(ReadError::TooLarge),
            Err(_) => Err(ReadError::Damaged("it is cut short, or its bytes have changed")),
        }
    }

    /// With no header and no compression, to pass to another process.
    pub fn encode_plain(&self) -> Vec<u8> {
        let chunks = self.store.chunks_of(self.launches.iter().flat_map(Launch::data));
        serialize(&Contents {
            launches: Cow::Borrowed(&self.launches),
            omissions: Cow::Borrowed(&self.omissions),
            chunks: chunks.into_iter().map(Bytes::new).collect(),
        })
    }

    pub fn decode_plain(bytes: &[u8]) -> Result<Recording, ReadError> {
        let Ok((contents, [])) = postcard::take_from_bytes::<Contents>(bytes) else {
            return Err(ReadError::Damaged("its contents cannot be parsed"));
        };
        let mut store = Store::default();
        for chunk in contents.chunks {
            require(chunk.len() <= CHUNK_BYTES, "a chunk is too long")?;
            store.add_chunk(chunk);
        }
        contents.launches.iter().try_for_each(|launch| validate(launch, &store))?;
        Ok(Recording {
            launches: contents.launches.into_owned(),
            omissions: contents.omissions.into_owned(),
            store,
        })
    }
}

fn require(holds: bool, otherwise: &'static str) -> Result<(), ReadError> {
    if holds { Ok(()) } else { Err(ReadError::Damaged(otherwise)) }
}

/// Checks all that users of a launch take for granted. The driver checks the rest.
pub(crate) fn validate(launch: &Launch, store: &Store) -> Result<(), ReadError> {
    let Launch { program, range, args, memories, usage, summary, .. } = launch;
    require(launch.data().into_iter().all(|data| store.holds(data)), "some data is missing")?;

    let is_linked = program.link_options.is_some();
    let units = program.units.len();
    require(units == 1 || units > 1 && is_linked, "a program has the wrong number of units")?;
    for unit in &program.units {
        if let Code::Source(source) = &unit.code {
            require(source.files.keys().all(|it| it.starts_with('/')), "a path is relative")?;
        }
    }

    let dimensions = range.global.len();
    let mut others = range.local.iter().chain(&range.offset);
    let dimensions_agree = others.all(|sizes| sizes.len() == dimensions);
    require((1..=3).contains(&dimensions) && dimensions_agree, "a launch has wrong dimensions")?;
    require((0.0..f64::INFINITY).contains(&usage.seconds()), "a time is not a duration")?;
    let params_agree = summary.as_ref().is_none_or(|it| it.params.len() == args.len());
    require(params_agree, "the arguments do not match the parameters")?;

    for memory in memories {
        let size = memory.before.size();
        let keeps_size = memory.after.as_ref().is_none_or(|after| after.size() == size);
        require(size > 0 && keeps_size, "a memory has a wrong size")?;
    }
    let is_sound = |arg: &Arg| match arg {
        Arg::Buffer(window) | Arg::ImageOfBuffer(window, _) => {
            memories.get(window.memory).is_some_and(|memory| {
                matches!(memory.kind, MemoryKind::Buffer { .. })
                    && !window.bytes.is_empty()
                    && window.bytes.end <= memory.before.size()
            })
        }
        Arg::Image(memory) => {
            memories.get(*memory).is_some_and(|it| matches!(it.kind, MemoryKind::Image { .. }))
        }
        Arg::Pointer(address) => *address == 0 || launch.memory_of(arg).is_some(),
        Arg::Value(_) | Arg::Size(_) | Arg::Sampler { .. } => true,
    };
    require(args.iter().all(is_sound), "an argument lies outside its memory")
}
