//! Reads recordings, names their launches, and keeps those that the user asked for.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use manylane_recording::{Digest, Launch, Recording};

use crate::file;

const EXTENSION: &str = "mlrec";

#[derive(clap::Args)]
pub struct Selection {
    /// Recordings, or folders of .mlrec files
    #[arg(value_name = "FILE", required = true)]
    paths: Vec<PathBuf>,
    /// Keep only these applications, recordings, kernels or launches, as --list names them
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    only: Vec<String>,
    /// Of each recording, keep one launch of each of the N kernels and sizes that took longest
    #[arg(long, value_name = "N")]
    costliest: Option<NonZeroUsize>,
}

/// What is kept of one file.
pub struct Selected {
    /// The file's name up to its first dot.
    pub application: String,
    /// One for each launch.
    pub names: Vec<String>,
    pub recording: Recording,
}

impl Selection {
    pub fn read(&self) -> Result<Vec<Selected>> {
        let mut unmatched: HashSet<&str> = self.only.iter().map(String::as_str).collect();
        let mut files = Vec::new();
        for path in &self.paths {
            for path in recordings_at(path)? {
                files.push(self.read_file(&path, &mut unmatched)?);
            }
        }
        if let Some(name) = self.only.iter().find(|name| unmatched.contains(name.as_str())) {
            bail!("nothing is called `{name}`: --list shows the names");
        }
        files.retain(|file| !file.names.is_empty());
        ensure!(!files.is_empty(), "there is no launch to replay");
        Ok(files)
    }

    fn read_file(&self, path: &Path, unmatched: &mut HashSet<&str>) -> Result<Selected> {
        let whole = Recording::decode(&file::read(path)?)
            .with_context(|| format!("in {}", path.display()))?;
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let application = stem.split('.').next().unwrap_or_default();
        let mut kept = Vec::new();
        for (launch, numbered) in whole.launches.iter().zip(numbered_kernels(&whole.launches)) {
            let kernel = &*launch.kernel;
            let name = format!("{stem}/{numbered}");
            let aliases =
                [application, &stem, kernel, &numbered, &format!("{stem}/{kernel}"), &name];
            unmatched.retain(|wanted| !aliases.contains(wanted));
            if self.only.is_empty()
                || self.only.iter().any(|wanted| aliases.contains(&wanted.as_str()))
            {
                kept.push((name, launch));
            }
        }
        if let Some(count) = self.costliest {
            // A later launch is likelier than the first to have the program's usual data.
            kept.reverse();
            let mut seen = HashSet::new();
            kept.retain(|(_, it)| {
                seen.insert(Digest::of(&(
                    &it.program,
                    &it.kernel,
                    &it.range.global,
                    &it.range.local,
                )))
            });
            kept.sort_by(|(_, a), (_, b)| b.usage.seconds().total_cmp(&a.usage.seconds()));
            kept.truncate(count.get());
        }
        let (names, launches): (Vec<_>, Vec<_>) =
            kept.into_iter().map(|(name, it)| (name, it.clone())).unzip();
        let mut recording = whole.with_only(launches);
        if names.len() == whole.launches.len() {
            recording.omissions = whole.omissions;
        }
        Ok(Selected { application: application.to_owned(), names, recording })
    }
}

/// The name of each launch's kernel, with a number if there are several launches of that name.
fn numbered_kernels(launches: &[Launch]) -> Vec<String> {
    let mut counts = HashMap::<&str, usize>::new();
    let mut numbers = Vec::new();
    for launch in launches {
        let count = counts.entry(&launch.kernel).or_default();
        *count += 1;
        numbers.push(*count);
    }
    let name = |(Launch { kernel, .. }, number): (&Launch, usize)| match counts[&**kernel] {
        1 => kernel.clone(),
        _ => format!("{kernel}#{number}"),
    };
    launches.iter().zip(numbers).map(name).collect()
}

fn recordings_at(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries = fs::read_dir(path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|it| it == EXTENSION));
    ensure!(!paths.is_empty(), "{} has no .{EXTENSION} file", path.display());
    paths.sort();
    Ok(paths)
}
