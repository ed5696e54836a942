//! An OpenCL driver, as `--driver` names one.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::str::FromStr;
use std::{env, fs, iter};

use anyhow::{Context, Result, bail};

const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";

#[derive(Clone)]
pub struct Driver {
    pub name: String,
    /// A path, or a name for the dynamic linker to find.
    pub library: PathBuf,
    /// The folder of the libraries that it loads, if that is not the system's.
    pub dependencies: Option<PathBuf>,
}

impl FromStr for Driver {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Driver> {
        let (name, path) =
            text.split_once('=').map_or((None, text), |(name, path)| (Some(name), path));
        let path = Path::new(path);
        let stem = path.file_prefix().unwrap_or_default().to_string_lossy();
        let name = name.unwrap_or(stem.trim_start_matches("lib")).to_owned();
        if path.is_dir() {
            let vendors = path.join("etc/OpenCL/vendors");
            let mut entries: Vec<_> =
                vendors.read_dir().into_iter().flatten().flatten().map(|it| it.path()).collect();
            entries.retain(|entry| is_entry(entry));
            let [entry] = &entries[..] else {
                bail!("{} does not hold one .icd file", vendors.display())
            };
            let dependencies = Some(std::path::absolute(path.join("lib"))?);
            return Ok(Driver { name, library: read_entry(entry)?, dependencies });
        }
        let library = match path {
            _ if is_entry(path) => read_entry(path)?,
            _ if path.exists() => std::path::absolute(path)?,
            _ if path.parent() == Some(Path::new("")) => path.to_owned(),
            _ => bail!("there is no {}", path.display()),
        };
        Ok(Driver { name, library, dependencies: None })
    }
}

impl Driver {
    /// Lets a process that loads the driver find the libraries that it needs.
    pub fn add_dependencies(&self, command: &mut Command) -> Result<()> {
        let Some(dependencies) = self.dependencies.clone() else { return Ok(()) };
        let others = env::var_os(LIBRARY_PATH).unwrap_or_default();
        let others = env::split_paths(&others).filter(|it| !it.as_os_str().is_empty());
        command.env(LIBRARY_PATH, env::join_paths(iter::once(dependencies).chain(others))?);
        Ok(())
    }
}

fn is_entry(path: &Path) -> bool {
    path.extension().is_some_and(|it| it == "icd")
}

fn read_entry(path: &Path) -> Result<PathBuf> {
    let text =
        fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.lines().next().unwrap_or_default().trim().into())
}
