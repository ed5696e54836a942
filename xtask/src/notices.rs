//! Gathers the licences of all that is linked into the programs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use xshell::{Shell, cmd};

/// Libraries that are linked in or copied into the wheel, and the Debian packages that they are from.
const LIBRARIES: [(&str, &str); 3] =
    [("LLVM 22", "llvm-22-dev"), ("libstdc++", "libstdc++6"), ("zstd", "libzstd1")];

/// Each licence's text once, after the names of those that use it.
pub fn third_party(sh: &Shell) -> Result<String> {
    let mut users = BTreeMap::<String, BTreeSet<String>>::new();
    for (name, package) in LIBRARIES {
        let text = sh.read_file(format!("/usr/share/doc/{package}/copyright"))?;
        users.entry(text).or_default().insert(name.into());
    }
    let linked = ["-p", "manylane-python", "-e", "normal,no-proc-macro", "--prefix", "none"];
    let linked = cmd!(sh, "cargo tree --locked {linked...}").read()?;
    let workspace = cargo_metadata::MetadataCommand::new().current_dir(sh.current_dir()).exec()?;
    for package in workspace.packages.iter().filter(|it| it.source.is_some()) {
        let name = format!("{} v{}", package.name, package.version);
        if !linked.lines().any(|line| line.starts_with(&name)) {
            continue;
        }
        let name = format!("{name} ({})", package.license.as_deref().unwrap_or_default());
        let mut texts = licence_texts(sh, package.manifest_path.as_std_path())?;
        if texts.is_empty() {
            texts.push("These crates name their licence, and carry no copy of it.\n".into());
        }
        for text in texts {
            users.entry(text).or_default().insert(name.clone());
        }
    }
    let rule = "=".repeat(78);
    let sections = users.into_iter().map(|(text, names)| {
        format!("\n{rule}\n{}\n{rule}\n\n{text}", Vec::from_iter(names).join("\n"))
    });
    let opening = "Manylane's programs hold the following, each under its own licence.\n";
    Ok(sections.fold(opening.to_owned(), |all, section| all + &section))
}

fn licence_texts(sh: &Shell, manifest: &Path) -> Result<Vec<String>> {
    let is_licence = |path: &Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_uppercase();
        path.is_file() && ["LICEN", "COPY", "NOTICE"].iter().any(|it| name.starts_with(it))
    };
    let files = sh.read_dir(manifest.with_file_name(""))?.into_iter().filter(|it| is_licence(it));
    Ok(files.map(|path| sh.read_file(path)).collect::<Result<_, _>>()?)
}
