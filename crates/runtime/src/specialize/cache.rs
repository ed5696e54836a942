//! The disk cache of machine code.
//!
//! An entry is a file that is named by a hash of all that made it, this build of Manylane included,
//! so it is never stale. It is written aside and then renamed, and starts with a checksum, so a
//! reader sees all of it or a miss. Nothing that goes wrong here costs more than time.
//!
//! The cache is `$XDG_CACHE_HOME/manylane`, or `~/.cache/manylane`. `MANYLANE_CACHE_MB` bounds its
//! size, and 0 turns it off.

use std::fs::{self, DirBuilder, File};
use std::hash::{Hash, Hasher};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::sync::once;

const DEFAULT_MEGABYTES: u64 = 512;

/// Each shard is a directory with a bound of its own, so that trimming reads few names.
const SHARDS: u64 = 64;

/// How far an entry's time of last use may lag.
const USE_RESOLUTION: Duration = Duration::from_secs(3600);

/// The name of an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key([u8; blake3::OUT_LEN]);

impl Key {
    /// `inputs` must hold all that the entry depends on, and no address.
    pub fn of(inputs: impl Hash) -> Key {
        struct Digest(blake3::Hasher);
        impl Hasher for Digest {
            fn write(&mut self, bytes: &[u8]) {
                self.0.update(bytes);
            }

            fn finish(&self) -> u64 {
                unreachable!("a key is the whole digest")
            }
        }
        let mut digest = Digest(blake3::Hasher::new());
        (build_id(), inputs).hash(&mut digest);
        Key(digest.0.finalize().into())
    }

    fn checksum(&self, payload: &[u8]) -> [u8; blake3::OUT_LEN] {
        blake3::keyed_hash(&self.0, payload).into()
    }
}

/// The linker's hash of the library or program that we are in.
fn build_id() -> Option<&'static [u8]> {
    static ID: OnceLock<Option<&'static [u8]>> = OnceLock::new();
    *once(&ID, buildid::build_id)
}

/// A directory of entries.
pub struct Cache {
    root: PathBuf,
    /// 0 if the cache is off.
    shard_bytes: u64,
}

impl Cache {
    /// The user's cache. If it is turned off or has no place, it keeps nothing.
    pub fn of_user() -> &'static Cache {
        static CACHE: OnceLock<Cache> = OnceLock::new();
        once(&CACHE, || {
            let path =
                |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
            let base = path("XDG_CACHE_HOME").or_else(|| Some(path("HOME")?.join(".cache")));
            let chosen =
                std::env::var("MANYLANE_CACHE_MB").ok().and_then(|text| text.trim().parse().ok());
            let bytes = chosen.unwrap_or(DEFAULT_MEGABYTES).saturating_mul(1 << 20);
            match base.filter(|_| build_id().is_some()) {
                Some(base) => Cache::new(base.join("manylane"), bytes),
                None => Cache::new(PathBuf::new(), 0),
            }
        })
    }

    fn new(root: PathBuf, bytes: u64) -> Cache {
        Cache { root, shard_bytes: bytes / SHARDS }
    }

    /// Loads the entry. If there is none, or it does not load, this makes it, keeps it and loads that.
    pub fn get_or_make<T: Serialize + DeserializeOwned, Loaded, E>(
        &self,
        key: Key,
        make: impl FnOnce() -> Result<T, E>,
        load: impl Fn(T) -> Result<Loaded, E>,
    ) -> Result<Loaded, E> {
        if let Some(Ok(loaded)) = self.get(key).map(&load) {
            return Ok(loaded);
        }
        let entry = make()?;
        self.put(key, &entry);
        load(entry)
    }

    pub fn get<T: DeserializeOwned>(&self, key: Key) -> Option<T> {
        if self.shard_bytes == 0 {
            return None;
        }
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let file = File::options().read(true).custom_flags(flags).open(self.path(key)).ok()?;
        let metadata = file.metadata().ok().filter(|data| data.is_file() && is_private(data))?;
        let mut bytes = Vec::with_capacity(metadata.len().min(self.shard_bytes) as usize + 1);
        (&file).take(self.shard_bytes).read_to_end(&mut bytes).ok()?;
        let (checksum, payload) = bytes.split_first_chunk()?;
        if *checksum != key.checksum(payload) {
            return None;
        }
        if metadata.modified().ok()?.elapsed().is_ok_and(|age| age > USE_RESOLUTION) {
            _ = file.set_modified(SystemTime::now());
        }
        postcard::from_bytes(payload).ok()
    }

    pub fn put(&self, key: Key, entry: &impl Serialize) {
        if let Ok(payload) = postcard::to_stdvec(entry) {
            _ = self.write(&self.path(key), &[&key.checksum(&payload), &payload[..]].concat());
        }
    }

    /// Keeps a text for other programs to read, in a file whose name ends as given.
    pub fn keep_text(&self, text: &[u8], ending: &str) -> Option<PathBuf> {
        let path = self.path(Key::of(text));
        let path = path.with_file_name(format!("{}-{ending}", &path.file_name()?.to_str()?[..12]));
        self.write(&path, text).ok().and(path.is_file().then_some(path))
    }

    fn path(&self, key: Key) -> PathBuf {
        let shard = format!("{:02}", u64::from(key.0[0]) % SHARDS);
        self.root.join(shard).join(blake3::Hash::from(key.0).to_hex().as_str())
    }

    fn write(&self, path: &Path, contents: &[u8]) -> io::Result<()> {
        let shard = path.parent().expect("an entry is in a shard");
        let size = contents.len() as u64;
        // A write beyond the process's limit on files would raise a signal.
        let file_limit = rustix::process::getrlimit(rustix::process::Resource::Fsize).current;
        if size > self.shard_bytes.min(file_limit.unwrap_or(u64::MAX)) {
            return Ok(());
        }
        DirBuilder::new().recursive(true).mode(0o700).create(shard)?;
        let own_shard = fs::symlink_metadata(shard)?;
        if !(is_private(&fs::metadata(&self.root)?) && own_shard.is_dir() && is_private(&own_shard))
        {
            return Ok(());
        }
        trim(shard, self.shard_bytes - size)?;
        let mut file = tempfile::NamedTempFile::new_in(shard)?;
        file.write_all(contents)?;
        file.persist(path)?;
        Ok(())
    }
}

/// We run what we read, so it must be what only this user can have written.
fn is_private(metadata: &fs::Metadata) -> bool {
    metadata.uid() == rustix::process::geteuid().as_raw() && metadata.mode() & 0o022 == 0
}

/// Removes the files that have gone unused for longest, those of killed writers among them, until
/// at most `bytes` remain.
fn trim(shard: &Path, bytes: u64) -> io::Result<()> {
    const BLOCK: u64 = 4096;
    let files = fs::read_dir(shard)?.flatten().filter_map(|entry| {
        let metadata = entry.metadata().ok()?;
        Some((metadata.modified().ok()?, metadata.len().next_multiple_of(BLOCK), entry.path()))
    });
    let mut files: Vec<_> = files.collect();
    files.sort_unstable();
    let mut total: u64 = files.iter().map(|(_, size, _)| size).sum();
    for (_, size, path) in files {
        if total > bytes {
            _ = fs::remove_file(path);
            total -= size;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn scratch_cache(bytes: u64) -> (tempfile::TempDir, Cache) {
        let directory = tempfile::tempdir().unwrap();
        let cache = Cache::new(directory.path().join("cache/manylane"), bytes);
        (directory, cache)
    }

    #[test]
    fn this_build_has_an_identity() {
        assert!(build_id().is_some());
    }

    #[test]
    fn a_damaged_entry_is_a_miss_and_is_replaced() {
        let (_directory, cache) = scratch_cache(1 << 20);
        let key = Key::of("a");
        let other = Key::of("b");
        cache.put(key, &"code");
        cache.put(other, &"other code");
        let good = fs::read(cache.path(key)).unwrap();
        let mut damaged = vec![fs::read(cache.path(other)).unwrap()];
        for place in 0..good.len() {
            damaged.push(good[..place].to_vec());
            damaged.push([&good[..place], &[!good[place]], &good[place + 1..]].concat());
        }
        for bytes in damaged {
            fs::write(cache.path(key), bytes).unwrap();
            assert_eq!(cache.get::<String>(key), None);
        }
        cache.put(key, &"code");
        assert_eq!(cache.get::<String>(key).as_deref(), Some("code"));
    }

    #[test]
    fn an_entry_is_made_once_unless_it_stops_loading() {
        let (_directory, cache) = scratch_cache(1 << 20);
        let get = |fresh: u8, least: u8| {
            let load = |entry| if entry >= least { Ok(entry) } else { Err(entry) };
            cache.get_or_make(Key::of(1), || Ok(fresh), load)
        };
        assert_eq!([get(1, 0), get(2, 0), get(3, 2), get(4, 0)], [Ok(1), Ok(1), Ok(3), Ok(3)]);
    }

    #[test]
    fn what_others_could_have_written_is_not_read() {
        let (_directory, cache) = scratch_cache(1 << 20);
        let key = Key::of(1);
        cache.put(key, &7u8);
        assert_eq!(fs::metadata(&cache.root).unwrap().mode() & 0o777, 0o700);
        assert_eq!(cache.get(key), Some(7u8));
        fs::set_permissions(cache.path(key), fs::Permissions::from_mode(0o666)).unwrap();
        assert_eq!(cache.get::<u8>(key), None);
    }

    #[test]
    fn a_cache_that_cannot_be_written_only_misses() {
        let (directory, cache) = scratch_cache(1 << 20);
        fs::write(directory.path().join("cache"), "not a directory").unwrap();
        cache.put(Key::of(1), &7u8);
        assert_eq!(cache.get::<u8>(Key::of(1)), None);
    }

    #[test]
    fn the_size_is_bounded_and_the_latest_entry_stays() {
        let (_directory, cache) = scratch_cache(1 << 20);
        let entry = "x".repeat(7000);
        for number in 0..400 {
            cache.put(Key::of(number), &entry);
            assert_eq!(cache.get(Key::of(number)).as_ref(), Some(&entry));
        }
        let shards = fs::read_dir(&cache.root).unwrap();
        let files = shards.flat_map(|shard| fs::read_dir(shard.unwrap().path()).unwrap());
        let total: u64 = files.map(|file| file.unwrap().metadata().unwrap().len()).sum();
        assert!(total <= 1 << 20, "{total}");
    }

    #[test]
    fn readers_see_whole_entries_while_others_write() {
        let (_directory, cache) = scratch_cache(64 << 20);
        let key = Key::of(0);
        cache.put(key, &"a".repeat(20_000));
        std::thread::scope(|scope| {
            for letter in ["a", "b", "c"] {
                let cache = &cache;
                scope.spawn(move || {
                    for _ in 0..30 {
                        cache.put(key, &letter.repeat(20_000));
                        let read: String = cache.get(key).unwrap();
                        assert_eq!(read, read[..1].repeat(20_000));
                    }
                });
            }
        });
    }
}
