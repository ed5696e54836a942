//! Starting the user's program, for `record` and `profile`.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::{fs, io};

/// Makes `library` the only driver that the program's loader finds, in the folder `vendors`.
pub fn offer_only(library: &Path, vendors: &Path, command: &mut Command) -> io::Result<()> {
    fs::write(vendors.join("manylane.icd"), [library.as_os_str().as_bytes(), b"\n"].concat())?;
    command.env("OCL_ICD_VENDORS", std::path::absolute(vendors)?).env_remove("OCL_ICD_FILENAMES");
    Ok(())
}

pub fn run(mut command: Command) -> io::Result<ExitStatus> {
    let mut child = command.spawn()?;
    #[expect(unsafe_code)]
    // SAFETY: this only ignores Ctrl-C for a while, so that it ends the program alone.
    unsafe {
        let handler = libc::signal(libc::SIGINT, libc::SIG_IGN);
        let status = child.wait();
        libc::signal(libc::SIGINT, handler);
        status
    }
}
