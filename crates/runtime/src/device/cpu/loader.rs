//! Puts a relocatable object into executable memory.
#![allow(unsafe_code)]

use std::collections::HashMap;

use memmap2::MmapMut;
use object::read::elf::{ElfFile64, ElfSection64};
use object::{
    Object, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget, SectionFlags,
    SymbolKind, elf,
};
use rustix::mm::{MprotectFlags, mprotect};

use super::image::Image;
use super::observers::{self, Registered};
use super::relocation::{HOST, Relocation, STUB_BYTES, stub};
use crate::{Error, ErrorKind, Result, bail, ensure};

type Elf<'a> = ElfFile64<'a>;

/// Machine code in this process. Dropping it frees the code.
#[derive(Default)]
pub struct Code {
    /// One for each object that has line tables.
    images: Vec<Registered>,
    /// One for each object.
    mappings: Vec<MmapMut>,
    /// The exported names, with their addresses.
    exports: HashMap<String, usize>,
}

/// Where each thing goes. Stubs come first, then code and constants, then variables.
struct Layout {
    sections: Vec<Option<usize>>,
    variables_start: usize,
    size: usize,
}

fn refuse(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::OutOfResources, format!("machine code could not be loaded: {cause}"))
}

impl Code {
    /// Loads an object that was compiled for the host. `resolve` gives the address of each import,
    /// but for those of the C library that the code generator may add.
    pub fn load(object: &[u8], resolve: &dyn Fn(&str) -> Option<usize>) -> Result<Code> {
        Code::load_all(&[object], resolve)
    }

    /// Loads objects of which each may import from those before it.
    pub fn load_all(
        objects: &[impl AsRef<[u8]>],
        resolve: &dyn Fn(&str) -> Option<usize>,
    ) -> Result<Code> {
        let mut code = Code::default();
        objects.iter().try_for_each(|object| code.add(object.as_ref(), resolve))?;
        Ok(code)
    }

    fn add(&mut self, object: &[u8], resolve: &dyn Fn(&str) -> Option<usize>) -> Result<()> {
        let file = Elf::parse(object).map_err(refuse)?;
        ensure!(file.architecture() == HOST, OutOfResources, "only {HOST:?} code runs here");
        let layout = Layout::of(&file);
        let mut memory = MmapMut::map_anon(layout.size).map_err(refuse)?;
        let base = memory.as_ptr() as usize;

        let mut addresses = vec![0; file.elf_symbol_table().len()];
        let mut functions = Vec::new();
        for symbol in file.symbols() {
            let name = symbol.name().map_err(refuse)?;
            let address = match symbol.section_index() {
                Some(section) => {
                    layout.sections[section.0].map_or(0, |start| base + start)
                        + symbol.address() as usize
                }
                None if !symbol.is_undefined() => continue,
                None => (library_function(name).or_else(|| self.exports.get(name).copied()))
                    .or_else(|| resolve(name))
                    .ok_or_else(|| refuse(format_args!("`{name}` is not defined")))?,
            };
            addresses[symbol.index().0] = address;
            memory[symbol.index().0 * STUB_BYTES..][..STUB_BYTES].copy_from_slice(&stub(address));
            if symbol.is_global() && symbol.is_definition() {
                self.exports.insert(name.to_owned(), address);
            }
            if symbol.kind() == SymbolKind::Text {
                functions.push((address, symbol.size(), name));
            }
        }
        for section in file.sections() {
            if let Some(start) = layout.sections[section.index().0] {
                let data = section.data().map_err(refuse)?;
                memory[start..][..data.len()].copy_from_slice(data);
                relocate(&section, start, &addresses, &mut memory)?;
            }
        }
        make_fetchable(&memory[..layout.variables_start]);
        let executable = MprotectFlags::READ | MprotectFlags::EXEC;
        // SAFETY: these are whole pages of our own mapping, which nothing writes from now on.
        unsafe { mprotect(memory.as_mut_ptr().cast(), layout.variables_start, executable) }
            .map_err(refuse)?;
        let has_lines = file.section_by_name(".debug_line").is_some();
        let code = &memory[..layout.variables_start];
        let image =
            has_lines.then(|| Image::new(&file, code, &layout.sections, &addresses)).flatten();
        // SAFETY: the code has only just been loaded.
        let map = |image| unsafe { observers::map_for_perf(image) }.is_ok();
        if observers::is_perf_watching() && !image.as_ref().is_some_and(map) {
            observers::name_for_perf(&functions);
        }
        self.images.extend(image.map(Registered::new));
        // Other code at the same addresses would get this one's samples.
        if crate::profile::is_on() {
            std::mem::forget(memory);
        } else {
            self.mappings.push(memory);
        }
        Ok(())
    }

    pub(super) fn images(&self) -> impl Iterator<Item = &Image> {
        self.images.iter().map(|registered| &registered.image)
    }

    /// The address of an exported function or variable, which is valid while `self` lives.
    pub fn symbol(&self, name: &str) -> Option<*const u8> {
        self.exports.get(name).map(|&address| address as *const u8)
    }
}

impl Layout {
    fn of(file: &Elf) -> Layout {
        let mut sections = vec![None; file.elf_section_table().len()];
        let mut place = |mut end: usize, wanted: u32| {
            for section in file.sections() {
                let SectionFlags::Elf { sh_flags } = section.flags() else { continue };
                if sh_flags as u32 & (elf::SHF_ALLOC | elf::SHF_WRITE) == wanted {
                    let start = end.next_multiple_of(section.align().max(1) as usize);
                    sections[section.index().0] = Some(start);
                    end = start + section.size() as usize;
                }
            }
            end.next_multiple_of(rustix::param::page_size())
        };
        let variables_start = place(file.elf_symbol_table().len() * STUB_BYTES, elf::SHF_ALLOC);
        let size = place(variables_start, elf::SHF_ALLOC | elf::SHF_WRITE);
        Layout { sections, variables_start, size }
    }
}

fn relocate(
    section: &ElfSection64,
    start: usize,
    addresses: &[usize],
    memory: &mut [u8],
) -> Result<()> {
    let base = memory.as_ptr() as usize;
    for (offset, relocation) in section.relocations() {
        let (RelocationTarget::Symbol(symbol), RelocationFlags::Elf { r_type }) =
            (relocation.target(), relocation.flags())
        else {
            bail!(OutOfResources, "a relocation has no symbol");
        };
        let place = start + offset as usize;
        let relocation = Relocation {
            kind: r_type,
            addend: relocation.addend(),
            place: (base + place) as i64,
            symbol: addresses[symbol.0] as i64,
            stub: (base + symbol.0 * STUB_BYTES) as i64,
        };
        let unknown = || refuse(format_args!("relocation {r_type} is unknown, or reaches too far"));
        relocation.apply(&mut memory[place..]).ok_or_else(unknown)?;
    }
    Ok(())
}

/// On ARM, instructions are not fetched through the cache that they were written to.
fn make_fetchable(code: &[u8]) {
    unsafe extern "C" {
        fn __clear_cache(start: *const u8, end: *const u8);
    }
    if cfg!(target_arch = "aarch64") {
        // SAFETY: the bytes are mapped, and stay as they are.
        unsafe { __clear_cache(code.as_ptr(), code.as_ptr_range().end) };
    }
}

/// See [`Emit::Object`](manylane_compiler::Emit::Object).
fn library_function(name: &str) -> Option<usize> {
    extern "C" fn fmaf(x: f32, y: f32, z: f32) -> f32 {
        x.mul_add(y, z)
    }
    extern "C" fn fma(x: f64, y: f64, z: f64) -> f64 {
        x.mul_add(y, z)
    }
    let function = match name {
        "memcpy" => libc::memcpy as *const (),
        "memmove" => libc::memmove as *const (),
        "memset" => libc::memset as *const (),
        "fmaf" => fmaf as *const (),
        "fma" => fma as *const (),
        _ => return None,
    };
    Some(function as usize)
}
