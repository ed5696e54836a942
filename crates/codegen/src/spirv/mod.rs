//! Writes OpenCL's flavour of SPIR-V, straight from the IR.
//!
//! SPIR-V is nearly as high-level as the IR, and the driver that reads it does the optimizing, so
//! LLVM has nothing to add. Every function must have been inlined into the kernels. All pointers
//! point to bytes, and are cast where they are used. The version is 1.0, unless a kernel uses the
//! sub-group extensions, which take 1.3.

mod arithmetic;
mod globals;
mod groups;
mod images;
mod kernel;
mod memory;
mod writer;

use manylane_ir::Verified;
use manylane_target::Target;

use crate::{Emit, Error};

/// What SPIR-V cannot express.
struct Unsupported(String);

type Result<T, E = Unsupported> = std::result::Result<T, E>;

fn unsupported<T>(what: impl ToString) -> Result<T> {
    Err(Unsupported(what.to_string()))
}

/// A SPIR-V module with an entry point for each kernel.
pub fn emit(module: &Verified, target: &Target, emit: Emit) -> Result<Vec<u8>, Error> {
    if emit != Emit::Object {
        return Err(Error::OnlyObjects { target: target.to_string() });
    }
    let mut writer = writer::Writer::new(module);
    for (_, function, interface) in module.kernels() {
        kernel::emit(&mut writer, function, interface).map_err(|Unsupported(what)| {
            Error::Unsupported { function: function.name.clone(), what, target: target.to_string() }
        })?;
    }
    Ok(writer.finish())
}
