//! Running LLVM's passes and code generator, without ever letting them end the process.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_void};
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::null_mut;
use std::sync::{Mutex, Once, PoisonError};

use llvm_sys::LLVMDiagnosticSeverity;
use llvm_sys::analysis::{LLVMVerifierFailureAction, LLVMVerifyModule};
use llvm_sys::bit_writer::LLVMWriteBitcodeToMemoryBuffer;
use llvm_sys::core::*;
use llvm_sys::error::{LLVMConsumeError, LLVMErrorRef};
use llvm_sys::prelude::*;
use llvm_sys::support::LLVMParseCommandLineOptions;
use llvm_sys::target::*;
use llvm_sys::target_machine::*;
use llvm_sys::transforms::pass_builder::{
    LLVMCreatePassBuilderOptions, LLVMDisposePassBuilderOptions, LLVMPassBuilderOptionsRef,
};

use super::{Unit, take_message};
use crate::{Code, Emit, Error, Level};

// Declared again because a fatal error unwinds through them.
unsafe extern "C-unwind" {
    fn LLVMInstallFatalErrorHandler(handler: extern "C-unwind" fn(*const c_char));
    fn LLVMRunPasses(
        module: LLVMModuleRef,
        passes: *const c_char,
        machine: LLVMTargetMachineRef,
        options: LLVMPassBuilderOptionsRef,
    ) -> LLVMErrorRef;
    fn LLVMTargetMachineEmitToMemoryBuffer(
        machine: LLVMTargetMachineRef,
        module: LLVMModuleRef,
        kind: LLVMCodeGenFileType,
        message: *mut *mut c_char,
        buffer: *mut LLVMMemoryBufferRef,
    ) -> LLVMBool;
}

// `llvm-sys` leaves this out.
unsafe extern "C" {
    fn LLVMInitializeHexagonAsmParser();
}

/// The part of LLVM's usual pipeline that adds to our own. It makes no selects of branches: that has
/// been decided, and a branch that is left may be on a path that a select would lengthen.
const SCALAR_PASSES: &CStr = c"function(\
    simplifycfg<no-speculate-blocks>,instcombine<no-verify-fixpoint>,\
    jump-threading,correlated-propagation,simplifycfg<no-speculate-blocks>,\
    loop-mssa(loop-rotate,licm,simple-loop-unswitch<nontrivial>),\
    simplifycfg<no-speculate-blocks>,instcombine<no-verify-fixpoint>,\
    loop(loop-idiom,indvars,loop-deletion),gvn,jump-threading,correlated-propagation,\
    loop-vectorize,instcombine<no-verify-fixpoint>,\
    simplifycfg<no-speculate-blocks;switch-to-lookup;hoist-common-insts;sink-common-insts>,\
    loop-unroll<O3>,instsimplify)";

/// A machine in LLVM's terms.
#[derive(Clone, PartialEq, Eq)]
pub struct Description {
    pub triple: &'static CStr,
    pub cpu: String,
    pub features: String,
    /// The passes that run at [`Level::Full`], and at [`Level::Quick`].
    pub passes: [&'static CStr; 2],
    /// Whether the machine's "objects" are assembly text.
    pub only_text: bool,
}

/// A code generator. Making one and warming it up takes a millisecond, so a few are kept.
pub struct Machine {
    raw: LLVMTargetMachineRef,
    description: Description,
    level: Level,
}

// SAFETY: a target machine belongs to no thread, and `Machine` is not `Sync`.
unsafe impl Send for Machine {}

static IDLE: Mutex<Vec<Machine>> = Mutex::new(Vec::new());
const MOST_IDLE: usize = 8;

fn take_bytes(buffer: LLVMMemoryBufferRef) -> Vec<u8> {
    let start = ffi!(LLVMGetBufferStart(buffer));
    let size = ffi!(LLVMGetBufferSize(buffer));
    let bytes = ffi!(std::slice::from_raw_parts(start.cast(), size)).to_vec();
    ffi!(LLVMDisposeMemoryBuffer(buffer));
    bytes
}

impl Machine {
    pub fn new(description: Description, level: Level) -> Result<Machine, Error> {
        let mut idle = IDLE.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(found) =
            idle.iter().position(|m| m.description == description && m.level == level)
        {
            return Ok(idle.remove(found));
        }
        drop(idle);

        initialize();
        let triple = description.triple.as_ptr();
        let mut target = null_mut();
        let mut message = null_mut();
        if ffi!(LLVMGetTargetFromTriple(triple, &mut target, &mut message)) != 0 {
            return Err(Error::Llvm(take_message(message)));
        }
        let text = |text: &str| CString::new(text).map_err(|error| Error::Llvm(error.to_string()));
        let cpu = text(&description.cpu)?;
        let features = text(&description.features)?;
        let raw = ffi!(LLVMCreateTargetMachine(
            target,
            triple,
            cpu.as_ptr(),
            features.as_ptr(),
            match level {
                Level::Quick => LLVMCodeGenOptLevel::LLVMCodeGenLevelLess,
                Level::Full | Level::Scalar => LLVMCodeGenOptLevel::LLVMCodeGenLevelDefault,
            },
            LLVMRelocMode::LLVMRelocPIC,
            LLVMCodeModel::LLVMCodeModelDefault
        ));
        Ok(Machine { raw, description, level })
    }

    pub(super) fn configure(&self, module: LLVMModuleRef) {
        let layout = ffi!(LLVMCreateTargetDataLayout(self.raw));
        ffi!(LLVMSetModuleDataLayout(module, layout));
        ffi!(LLVMDisposeTargetData(layout));
        ffi!(LLVMSetTarget(module, self.description.triple.as_ptr()));
    }

    pub fn compile(self, unit: Unit, emit: Emit) -> Result<Code, Error> {
        let diagnostics = RefCell::new(Diagnostics::default());
        let sink = std::ptr::from_ref(&diagnostics).cast_mut().cast();
        ffi!(LLVMContextSetDiagnosticHandler(unit.context, Some(on_diagnostic), sink));

        // After a fatal error both are in an unknown state, and are leaked.
        let both = ManuallyDrop::new((self, unit));
        let result = match catch_unwind(AssertUnwindSafe(|| both.0.run(&both.1, emit))) {
            Ok(result) => result,
            Err(payload) => match payload.downcast::<Fatal>() {
                Ok(fatal) => return Err(Error::Llvm(fatal.0)),
                Err(payload) => resume_unwind(payload),
            },
        };
        let (machine, unit) = ManuallyDrop::into_inner(both);
        drop(unit);
        let mut idle = IDLE.lock().unwrap_or_else(PoisonError::into_inner);
        if idle.len() == MOST_IDLE {
            idle.remove(0);
        }
        idle.push(machine);

        let Diagnostics { errors, frame_bytes } = diagnostics.into_inner();
        if !errors.is_empty() {
            return Err(Error::Llvm(errors));
        }
        Ok(Code { bytes: result.map_err(Error::Llvm)?, frame_bytes })
    }

    fn run(&self, unit: &Unit, emit: Emit) -> Result<Vec<u8>, String> {
        let mut message = null_mut();
        let action = LLVMVerifierFailureAction::LLVMReturnStatusAction;
        let is_broken = ffi!(LLVMVerifyModule(unit.module, action, &mut message)) != 0;
        let complaint = take_message(message);
        if is_broken {
            return Err(complaint);
        }
        if self.level == Level::Scalar {
            self.run_passes(unit, SCALAR_PASSES);
        }
        self.run_passes(unit, self.description.passes[usize::from(self.level == Level::Quick)]);
        let kind = match emit {
            Emit::Llvm => return Ok(unit.text().into_bytes()),
            Emit::Bitcode => {
                return Ok(take_bytes(ffi!(LLVMWriteBitcodeToMemoryBuffer(unit.module))));
            }
            Emit::Object if !self.description.only_text => LLVMCodeGenFileType::LLVMObjectFile,
            _ => LLVMCodeGenFileType::LLVMAssemblyFile,
        };
        let module = unit.module;
        let mut buffer = null_mut();
        if ffi!(LLVMTargetMachineEmitToMemoryBuffer(
            self.raw,
            module,
            kind,
            &mut message,
            &mut buffer
        )) != 0
        {
            return Err(take_message(message));
        }
        Ok(take_bytes(buffer))
    }

    fn run_passes(&self, unit: &Unit, passes: &CStr) {
        if passes.is_empty() {
            return;
        }
        let options = ffi!(LLVMCreatePassBuilderOptions());
        let error = ffi!(LLVMRunPasses(unit.module, passes.as_ptr(), self.raw, options));
        ffi!(LLVMDisposePassBuilderOptions(options));
        if !error.is_null() {
            ffi!(LLVMConsumeError(error));
            panic!("LLVM does not know the passes {passes:?}");
        }
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        ffi!(LLVMDisposeTargetMachine(self.raw));
    }
}

/// What [`on_fatal_error`] unwinds with.
struct Fatal(String);

/// LLVM ends the process if this returns.
extern "C-unwind" fn on_fatal_error(reason: *const c_char) {
    resume_unwind(Box::new(Fatal(ffi!(CStr::from_ptr(reason)).to_string_lossy().into_owned())));
}

#[derive(Default)]
struct Diagnostics {
    errors: String,
    /// Of the functions with the attribute `warn-stack-size`. LLVM's C API tells them no other way.
    frame_bytes: u64,
}

/// Keeps errors, after which LLVM would exit, and keeps it from printing warnings.
extern "C" fn on_diagnostic(diagnostic: LLVMDiagnosticInfoRef, sink: *mut c_void) {
    // SAFETY: `compile` passed this, and drops the context that calls us before it.
    let mut diagnostics = unsafe { &*sink.cast::<RefCell<Diagnostics>>() }.borrow_mut();
    let text = || take_message(ffi!(LLVMGetDiagInfoDescription(diagnostic)));
    match ffi!(LLVMGetDiagInfoSeverity(diagnostic)) {
        LLVMDiagnosticSeverity::LLVMDSError => diagnostics.errors += &text(),
        LLVMDiagnosticSeverity::LLVMDSWarning => {
            diagnostics.frame_bytes += frame_size(&text()).unwrap_or(0)
        }
        _ => {}
    }
}

fn frame_size(warning: &str) -> Option<u64> {
    let (_, rest) = warning.split_once("stack frame size (")?;
    rest.split_once(')')?.0.parse().ok()
}

fn initialize() {
    const OPTIONS: [&CStr; 15] = [
        c"manylane",
        c"-hexagon-small-data-threshold=0",
        // This pass takes `a * b >> n` for a product that never wraps. It also aligns HVX accesses,
        // which we do ourselves where it pays.
        c"-hexagon-vector-combine=false",
        // In qemu 7.2, a load may miss a store that comes before it in its own packet.
        c"-slot1-store-slot0-load=false",
        // Left alone, these of Hexagon's passes take two thirds of the time, and save few packets.
        c"-hexbit-registerset-limit=32",
        c"-hexagon-commgep=false",
        c"-hexagon-insert=false",
        c"-hexagon-loop-resched=false",
        c"-rdf-opt=false",
        c"-disable-hexagon-amodeopt",
        // These make branches of selects, on the guess that they are predictable. Few in kernels are.
        c"-x86-cmov-converter=false",
        c"-disable-cgp-select2branch",
        // The loader has no such functions.
        c"-disable-loop-idiom-strlen",
        c"-disable-loop-idiom-wcslen",
        // The scheduler's time is cubic in how many accesses of a block it orders pair by pair.
        c"-dag-maps-huge-region=128",
    ];
    const INITIALIZERS: &[unsafe extern "C" fn()] = &[
        LLVMInitializeX86TargetInfo,
        LLVMInitializeX86Target,
        LLVMInitializeX86TargetMC,
        LLVMInitializeX86AsmPrinter,
        LLVMInitializeAArch64TargetInfo,
        LLVMInitializeAArch64Target,
        LLVMInitializeAArch64TargetMC,
        LLVMInitializeAArch64AsmPrinter,
        LLVMInitializeARMTargetInfo,
        LLVMInitializeARMTarget,
        LLVMInitializeARMTargetMC,
        LLVMInitializeARMAsmPrinter,
        LLVMInitializeHexagonTargetInfo,
        LLVMInitializeHexagonTarget,
        LLVMInitializeHexagonTargetMC,
        LLVMInitializeHexagonAsmPrinter,
        LLVMInitializeNVPTXTargetInfo,
        LLVMInitializeNVPTXTarget,
        LLVMInitializeNVPTXTargetMC,
        LLVMInitializeNVPTXAsmPrinter,
        LLVMInitializeHexagonAsmParser,
        LLVMInitializeAMDGPUTargetInfo,
        LLVMInitializeAMDGPUTarget,
        LLVMInitializeAMDGPUTargetMC,
        LLVMInitializeAMDGPUAsmPrinter,
    ];
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        ffi!(LLVMInstallFatalErrorHandler(on_fatal_error));
        INITIALIZERS.iter().for_each(|initializer| ffi!(initializer()));
        let options = OPTIONS.map(CStr::as_ptr);
        ffi!(LLVMParseCommandLineOptions(options.len() as i32, options.as_ptr(), c"".as_ptr()));
    });
}
