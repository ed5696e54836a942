//! Letting programs that are not Python load this library as their OpenCL driver.

use std::error::Error;
use std::io::Write;
use std::path::Path;

use object::elf::{SHT_DYNSYM, STB_WEAK, Sym64};
use object::read::elf::{ElfFile64, SectionHeader, Sym};
use object::{Endianness, SymbolIndex};

/// Makes the library's references to Python weak, which no linker option does. The driver never
/// follows them, and Python still resolves them. The file is replaced whole or not at all.
pub fn weaken_python_symbols(library: &Path) -> Result<(), Box<dyn Error>> {
    let mut bytes = std::fs::read(library)?;
    let file = ElfFile64::<Endianness>::parse(&bytes[..])?;
    let endian = file.endian();
    let symbols = file.elf_dynamic_symbol_table();
    let table = file.elf_section_table().iter().find(|it| it.sh_type(endian) == SHT_DYNSYM);
    let start = table.ok_or("it has no dynamic symbols")?.sh_offset(endian) as usize;
    let mut changes = Vec::new();
    for (SymbolIndex(index), symbol) in symbols.enumerate() {
        let name = symbols.symbol_name(endian, symbol)?;
        if symbol.is_undefined(endian)
            && !symbol.is_weak()
            && (name.starts_with(b"Py") || name.starts_with(b"_Py"))
        {
            let place = start
                + index * size_of::<Sym64<Endianness>>()
                + std::mem::offset_of!(Sym64<Endianness>, st_info);
            changes.push((place, STB_WEAK << 4 | symbol.st_type()));
        }
    }
    if !changes.is_empty() {
        changes.into_iter().for_each(|(place, info)| bytes[place] = info);
        let mut new =
            tempfile::NamedTempFile::new_in(library.parent().ok_or("it is in no folder")?)?;
        new.write_all(&bytes)?;
        new.as_file().set_permissions(library.metadata()?.permissions())?;
        new.persist(library)?;
    }
    Ok(())
}
