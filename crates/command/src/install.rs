//! `manylane install`: tells the OpenCL loader where the driver is.

use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::registration::{LIBRARY, VENDORS};

/// Register the OpenCL driver, so that every OpenCL program sees it
#[derive(clap::Args)]
pub struct Options {
    /// Remove the registration
    #[arg(long)]
    undo: bool,
    /// The loader's folder. Programs find another one through OCL_ICD_VENDORS
    #[arg(long, value_name = "DIR", default_value = VENDORS)]
    vendors: PathBuf,
    /// The driver [default: libmanylane_opencl.so beside this program, or in ../lib or ../lib/manylane]
    #[arg(long, value_name = "FILE", conflicts_with = "undo")]
    library: Option<PathBuf>,
}

/// The driver that came with this program. `option` is how the user can name another.
pub fn library_nearby(option: &str) -> Result<PathBuf> {
    let program = env::current_exe()?;
    let places =
        [LIBRARY.into(), format!("../lib/{LIBRARY}"), format!("../lib/manylane/{LIBRARY}")]
            .map(|name| program.with_file_name(name));
    places.into_iter().find(|path| path.is_file()).with_context(|| {
        format!(
            "{LIBRARY} is not beside {}, so name it with {option}. `cargo build --release` \
             makes it, and `cargo install` does not",
            program.display()
        )
    })
}

/// The full path of the driver that `--library` names, or else of the one that came with this program.
pub fn library(named: Option<PathBuf>) -> Result<PathBuf> {
    let library = named.map_or_else(|| library_nearby("--library"), Ok)?;
    library.canonicalize().with_context(|| format!("cannot find {}", library.display()))
}

pub fn main(options: &Options, driver: Option<PathBuf>) -> Result<()> {
    let entry = options.vendors.join("manylane.icd");
    let shown = entry.display();
    let refused =
        || format!("cannot change {shown} (use sudo, or --vendors with a folder of your own)");
    if options.undo {
        return match fs::remove_file(&entry) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                super::print(format!("There is no {shown}.\n"))
            }
            removed => removed
                .with_context(refused)
                .and_then(|()| super::print(format!("Removed {shown}.\n"))),
        };
    }
    let library = library(options.library.clone().or(driver))?;
    let line = library.as_os_str().as_bytes();
    ensure!(
        library.is_file() && !line.contains(&b'\n'),
        "the loader cannot use {}",
        library.display()
    );
    fs::create_dir_all(&options.vendors)
        .and_then(|()| fs::write(&entry, [line, b"\n"].concat()))
        .and_then(|()| fs::set_permissions(&entry, fs::Permissions::from_mode(0o644)))
        .with_context(refused)?;
    super::print(format!("Registered {} in {shown}.\n", library.display()))
}
