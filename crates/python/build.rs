//! Links the module so that programs other than Python can load it as their OpenCL driver.
//!
//! For that, its references to Python must be weak, and neither `ld` nor `lld` has such an option.
//! So GCC is told to start the linker through this same program, which then changes the output.

use std::error::Error;
use std::ffi::OsString;
use std::process::Command;
use std::{env, fs};

use object::elf::{SHT_DYNSYM, STB_WEAK, Sym64};
use object::read::elf::{ElfFile64, SectionHeader, Sym};
use object::{Endianness, SymbolIndex};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let words: Vec<OsString> = env::args_os().skip(1).collect();
    if let [linker, arguments @ ..] = &words[..] {
        return link(linker, arguments);
    }
    println!("cargo::rerun-if-changed=build.rs");
    // The pool's threads and the `fork` handlers outlive a `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    if env::var("RUSTC_LINKER").is_ok_and(|it| it.contains("clang")) {
        println!(
            "cargo::warning=when Clang links it, the driver in this module serves only Python"
        );
    } else {
        println!("cargo::rustc-cdylib-link-arg=-wrapper");
        println!("cargo::rustc-cdylib-link-arg={}", env::current_exe()?.display());
    }
    Ok(())
}

fn link(linker: &OsString, arguments: &[OsString]) -> Result<()> {
    if !Command::new(linker).args(arguments).status()?.success() {
        return Err("the linker failed".into());
    }
    let library = arguments.iter().skip_while(|it| *it != "-o").nth(1).ok_or("there is no -o")?;
    let mut bytes = fs::read(library)?;
    for (place, info) in weakened_python_symbols(&bytes)? {
        bytes[place] = info;
    }
    Ok(fs::write(library, bytes)?)
}

/// The bytes to change. The driver never follows these references, and Python still resolves them.
fn weakened_python_symbols(library: &[u8]) -> Result<Vec<(usize, u8)>> {
    let file = ElfFile64::<Endianness>::parse(library)?;
    let endian = file.endian();
    let symbols = file.elf_dynamic_symbol_table();
    let table = file.elf_section_table().iter().find(|it| it.sh_type(endian) == SHT_DYNSYM);
    let start = table.ok_or("it has no dynamic symbols")?.sh_offset(endian) as usize;
    let mut changes = Vec::new();
    for (SymbolIndex(index), symbol) in symbols.enumerate() {
        let name = symbols.symbol_name(endian, symbol)?;
        if symbol.is_undefined(endian) && (name.starts_with(b"Py") || name.starts_with(b"_Py")) {
            let place = start
                + index * size_of::<Sym64<Endianness>>()
                + std::mem::offset_of!(Sym64<Endianness>, st_info);
            changes.push((place, STB_WEAK << 4 | symbol.st_type()));
        }
    }
    Ok(changes)
}
