//! The back end: verified IR to machine code, through LLVM.
//!
//! LLVM is asked to select instructions and allocate registers, and little else unless the code is
//! scalar ([`Level::Scalar`]). What it does badly
//! or differently from our IR is settled before it sees the program:
//!
//! - `lower` walks a module. It holds each vector as *parts* that fill one register, and each
//!   boolean vector as masks as wide as the lanes that it was computed from.
//! - `registers` spells each operation on one part, free of poison, traps and library calls.
//! - `isa` has a module for each instruction set, which overrides what it has a better way for.
//! - `llvm` is the only module that calls LLVM.
//!
//! SPIR-V is the exception: `spirv` writes it without LLVM.

mod isa;
mod llvm;
mod lower;
mod registers;
mod spirv;

use manylane_ir::Verified;
use manylane_target::{Arch, Target};

use self::isa::Isa;

/// What to make.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Emit {
    /// LLVM's IR as text, as it goes to instruction selection.
    Llvm,
    /// The same in LLVM's binary form.
    Bitcode,
    /// Assembly text; for NVIDIA, PTX.
    Asm,
    /// A relocatable, position-independent object; for NVIDIA, PTX.
    ///
    /// Besides what the module imports, a CPU object may call `memcpy`, `memmove` and `memset`,
    /// and `fma` and `fmaf` if the target has no such instruction.
    Object,
}

/// How hard to try. Results are the same at every level.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Level {
    Quick,
    Full,
    /// `Full`, for a processor's code that has next to no vectors. LLVM's optimizer then knows more
    /// than ours about branches and loops, and may vectorize those.
    Scalar,
}

/// Why no code was made.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("`{function}` uses {what}, which the target {target} lacks")]
    Unsupported { function: String, what: String, target: String },
    #[error("the module has {module}-bit pointers, and the target {target} has not")]
    AddressBits { module: u32, target: String },
    #[error("the target {target} has no text form: emit an object")]
    OnlyObjects { target: String },
    #[error("LLVM failed: {0}")]
    Llvm(String),
}

/// What has been made.
pub struct Code {
    pub bytes: Vec<u8>,
    /// For Hexagon's machine code, the stack frames of all functions together. Otherwise 0.
    pub frame_bytes: u64,
}

/// Compiles a module. Its exported functions and globals keep their names.
///
/// LLVM recurses deeply: call this on a large stack.
pub fn emit(module: &Verified, target: &Target, emit: Emit, level: Level) -> Result<Code, Error> {
    if module.address_bits != target.address_bits() {
        return Err(Error::AddressBits { module: module.address_bits, target: target.to_string() });
    }
    let Some(isa) = isa::of(target) else {
        return Ok(Code { bytes: spirv::emit(module, target, emit)?, frame_bytes: 0 });
    };
    let machine = llvm::Machine::new(isa.describe(target), level)?;
    let unit = llvm::Unit::new(&machine);
    lower::module(module, &registers::Emitter { llvm: &unit, target, isa, level })?;
    let code = machine.compile(unit, emit)?;
    Ok(if matches!(emit, Emit::Llvm | Emit::Bitcode) {
        code
    } else {
        Code { bytes: isa.amend(code.bytes), ..code }
    })
}

/// Makes an object of Hexagon assembly text, for the few lines that the IR cannot express.
pub fn assemble(text: &str, target: &Target) -> Result<Vec<u8>, Error> {
    assert_eq!(target.arch, Arch::Hexagon, "no other assembler is linked in");
    let machine = llvm::Machine::new(isa::hexagon::Hexagon.describe(target), Level::Full)?;
    let unit = llvm::Unit::new(&machine);
    unit.add_assembly(text);
    Ok(machine.compile(unit, Emit::Object)?.bytes)
}
