//! What the loader must know of each instruction set: how to reach a far address, and how to patch one in.

use object::{Architecture, elf};

pub const HOST: Architecture =
    if cfg!(target_arch = "aarch64") { Architecture::Aarch64 } else { Architecture::X86_64 };

pub const STUB_BYTES: usize = 16;

/// Where a stub keeps its address. That is also the address's entry in the global offset table.
const STUB_ADDRESS: i64 = 8;

/// Code that jumps to `address`.
pub fn stub(address: usize) -> [u8; STUB_BYTES] {
    let jump: u64 = match HOST {
        // ldr x16, #8; br x16
        Architecture::Aarch64 => 0xd61f_0200_5800_0050,
        // jmp [rip + 2]; int3; int3
        _ => 0xcccc_0000_0002_25ff,
    };
    (u128::from(jump) | (address as u128) << 64).to_le_bytes()
}

/// The bytes of a relocation that only writes an address, if this is one.
pub fn absolute_size(kind: u32) -> Option<usize> {
    match kind {
        elf::R_X86_64_64 | elf::R_AARCH64_ABS64 => Some(8),
        elf::R_X86_64_32 | elf::R_AARCH64_ABS32 => Some(4),
        _ => None,
    }
}

/// One place to patch. The two instruction sets number their kinds apart.
pub struct Relocation {
    pub kind: u32,
    pub addend: i64,
    /// The addresses of the place, of the symbol and of the symbol's stub.
    pub place: i64,
    pub symbol: i64,
    pub stub: i64,
}

impl Relocation {
    /// Patches the bytes that start at the place. `None` if the kind is unknown or the symbol too far.
    pub fn apply(&self, bytes: &mut [u8]) -> Option<()> {
        let [target, stub] = [self.symbol, self.stub].map(|it| it.wrapping_add(self.addend));
        let entry = stub + STUB_ADDRESS;
        let distance = |to: i64, bits| signed_field(to.wrapping_sub(self.place), bits);
        let old = u32::from_le_bytes(*bytes.first_chunk()?);
        // `adrp` counts pages of 4 KiB, whatever size the system's have.
        let page = |to: i64| {
            let pages = signed_field((to >> 12) - (self.place >> 12), 21)?;
            Some(old | (pages & 3) << 29 | pages >> 2 << 5)
        };
        let within_page = |to: i64, scale: u32| old | (to as u32 & 0xfff) >> scale << 10;
        let word = match self.kind {
            elf::R_X86_64_64 | elf::R_AARCH64_ABS64 | elf::R_AARCH64_PREL64 => {
                let from = if self.kind == elf::R_AARCH64_PREL64 { self.place } else { 0 };
                *bytes.first_chunk_mut()? = target.wrapping_sub(from).to_le_bytes();
                return Some(());
            }
            elf::R_X86_64_PC32 | elf::R_AARCH64_PREL32 => distance(target, 32)?,
            elf::R_X86_64_PLT32 => distance(target, 32).or(distance(stub, 32))?,
            elf::R_X86_64_GOTPCREL | elf::R_X86_64_GOTPCRELX | elf::R_X86_64_REX_GOTPCRELX => {
                distance(entry, 32)?
            }
            elf::R_AARCH64_CALL26 | elf::R_AARCH64_JUMP26 => {
                old | distance(target, 28).or(distance(stub, 28))? >> 2
            }
            elf::R_AARCH64_ADR_PREL_PG_HI21 => page(target)?,
            elf::R_AARCH64_ADR_GOT_PAGE => page(entry)?,
            elf::R_AARCH64_LD64_GOT_LO12_NC => within_page(entry, 3),
            elf::R_AARCH64_ADD_ABS_LO12_NC | elf::R_AARCH64_LDST8_ABS_LO12_NC => {
                within_page(target, 0)
            }
            elf::R_AARCH64_LDST16_ABS_LO12_NC => within_page(target, 1),
            elf::R_AARCH64_LDST32_ABS_LO12_NC => within_page(target, 2),
            elf::R_AARCH64_LDST64_ABS_LO12_NC => within_page(target, 3),
            elf::R_AARCH64_LDST128_ABS_LO12_NC => within_page(target, 4),
            _ => return None,
        };
        *bytes.first_chunk_mut()? = word.to_le_bytes();
        Some(())
    }
}

/// The low bits of a number, if they hold all of it.
fn signed_field(number: i64, bits: u32) -> Option<u32> {
    let fits = matches!(number >> (bits - 1), 0 | -1);
    fits.then_some(number as u32 & u32::MAX >> (32 - bits))
}
