//! An object that has been loaded, as an executable file for debuggers and profilers to read.

use std::ops::Range;

use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64, Sym64};
use object::read::elf::ElfFile64;
use object::{
    Endianness, Object, ObjectSection, RelocationFlags, RelocationTarget, U16, U32, U64, pod,
};

const ORDER: Endianness = Endianness::Little;

/// An ELF file whose addresses are those of this process.
pub struct Image {
    pub bytes: Vec<u8>,
    /// Where the code and constants are in memory.
    pub addresses: Range<u64>,
    /// Where they start in the file, which is at a page.
    pub offset: usize,
}

impl Image {
    /// `code` is the loaded memory that is never written, `sections` where each section lies from its
    /// start, and `symbols` the address of each symbol.
    pub fn new(
        file: &ElfFile64,
        code: &[u8],
        sections: &[Option<usize>],
        symbols: &[usize],
    ) -> Option<Image> {
        let page = rustix::param::page_size();
        let start = code.as_ptr() as u64;
        let mut bytes = file.data().to_vec();
        for section in file.sections().filter(|it| sections[it.index().0].is_none()) {
            for (offset, relocation) in section.relocations() {
                let RelocationTarget::Symbol(symbol) = relocation.target() else { return None };
                let RelocationFlags::Elf { r_type } = relocation.flags() else { return None };
                let size = super::relocation::absolute_size(r_type)?;
                let value = (symbols[symbol.0] as i64 + relocation.addend()).to_le_bytes();
                let place = (section.file_range()?.0 + offset) as usize;
                bytes[place..][..size].copy_from_slice(&value[..size]);
            }
        }

        let segment_offset = bytes.len().next_multiple_of(8);
        let offset =
            (segment_offset + size_of::<ProgramHeader64<Endianness>>()).next_multiple_of(page);
        let wide = |value| U64::new(ORDER, value);
        let segment = ProgramHeader64 {
            p_type: U32::new(ORDER, elf::PT_LOAD),
            p_flags: U32::new(ORDER, elf::PF_R | elf::PF_X),
            p_offset: wide(offset as u64),
            p_vaddr: wide(start),
            p_paddr: wide(start),
            p_filesz: wide(code.len() as u64),
            p_memsz: wide(code.len() as u64),
            p_align: wide(page as u64),
        };
        bytes.resize(segment_offset, 0);
        bytes.extend(pod::bytes_of(&segment));
        bytes.resize(offset, 0);
        bytes.extend(code);

        let header = &mut table::<FileHeader64<Endianness>>(&mut bytes, 0, 1)?[0];
        header.e_type = U16::new(ORDER, elf::ET_EXEC);
        header.e_phoff = wide(segment_offset as u64);
        header.e_phentsize = U16::new(ORDER, size_of_val(&segment) as u16);
        header.e_phnum = U16::new(ORDER, 1);
        let headers = header.e_shoff.get(ORDER);
        let mut symbol_table = 0;
        let headers = table::<SectionHeader64<Endianness>>(&mut bytes, headers, sections.len())?;
        for (header, &place) in headers.iter_mut().zip(sections) {
            match (header.sh_type.get(ORDER), place) {
                (elf::SHT_RELA, _) => header.sh_type = U32::new(ORDER, elf::SHT_NULL),
                (elf::SHT_SYMTAB, _) => symbol_table = header.sh_offset.get(ORDER),
                (_, Some(place)) => {
                    header.sh_addr = wide(start + place as u64);
                    if place < code.len() {
                        header.sh_offset = wide((offset + place) as u64);
                    }
                }
                _ => {}
            }
        }
        let entries = table::<Sym64<Endianness>>(&mut bytes, symbol_table, symbols.len())?;
        for (entry, &address) in entries.iter_mut().zip(symbols) {
            entry.st_value = wide(address as u64);
        }
        Some(Image { bytes, addresses: start..start + code.len() as u64, offset })
    }
}

fn table<T: pod::Pod>(bytes: &mut [u8], offset: u64, count: usize) -> Option<&mut [T]> {
    Some(pod::slice_from_bytes_mut(&mut bytes[offset as usize..], count).ok()?.0)
}
