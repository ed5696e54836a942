//! The reserved words. Type names such as `uint` and `half` are predefined typedefs instead.

use manylane_ir::{AddressSpace, ImageAccess};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keyword {
    Word(Basic),
    Struct,
    Union,
    Enum,
    Typeof,
    TypeofUnqual,
    AutoType,
    Const,
    Volatile,
    Restrict,
    /// A qualifier of pointers that changes nothing.
    Nullability,
    Space(AddressSpace),
    Access(ImageAccess),
    Typedef,
    Extern,
    Static,
    Inline,
    Kernel,
    /// A specifier that changes nothing.
    Ignored,
    Attribute,
    Alignas,
    /// What C or OpenCL C 2.0 has and we lack, with the error that says so.
    Unsupported(&'static str),

    If,
    Else,
    For,
    While,
    Do,
    Switch,
    Case,
    Default,
    Break,
    Continue,
    Goto,
    Return,
    StaticAssert,
    LocalLabel,

    Sizeof,
    Alignof,
    VecStep,
    VectorElements,
    Countof,
    Generic,
    Extension,
    AsType,
    ConvertVector,
    Offsetof,
    BitCast,
    ChooseExpr,
    TypesCompatible,
}

/// The words that combine into an arithmetic type or `void`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Basic {
    Signed,
    Unsigned,
    Void,
    Bool,
    Char,
    Short,
    Long,
    Int,
    Float,
    Double,
}

impl Keyword {
    pub fn named(name: &str, version: u32) -> Option<Keyword> {
        use Keyword::*;
        Some(match name {
            "signed" | "__signed" | "__signed__" => Word(Basic::Signed),
            "unsigned" => Word(Basic::Unsigned),
            "void" => Word(Basic::Void),
            "_Bool" => Word(Basic::Bool),
            "char" => Word(Basic::Char),
            "short" => Word(Basic::Short),
            "long" => Word(Basic::Long),
            "int" => Word(Basic::Int),
            "float" => Word(Basic::Float),
            "double" => Word(Basic::Double),
            "struct" => Struct,
            "union" => Union,
            "enum" => Enum,
            "typeof" | "__typeof" | "__typeof__" => Typeof,
            "__typeof_unqual" | "__typeof_unqual__" => TypeofUnqual,
            "__auto_type" => AutoType,
            "_Nonnull" | "_Nullable" | "_Null_unspecified" => Nullability,
            "const" | "__const" | "__const__" => Const,
            "volatile" | "__volatile" | "__volatile__" => Volatile,
            "restrict" | "__restrict" | "__restrict__" => Restrict,
            "global" | "__global" => Space(AddressSpace::Global),
            "local" | "__local" => Space(AddressSpace::Local),
            "constant" | "__constant" => Space(AddressSpace::Constant),
            "private" | "__private" => Space(AddressSpace::Private),
            "generic" | "__generic" if version >= 200 => Space(AddressSpace::Generic),
            "read_only" | "__read_only" => Access(ImageAccess::ReadOnly),
            "write_only" | "__write_only" => Access(ImageAccess::WriteOnly),
            "read_write" | "__read_write" => Access(ImageAccess::ReadWrite),
            "typedef" => Typedef,
            "extern" => Extern,
            "static" => Static,
            "inline" | "__inline" | "__inline__" => Inline,
            "kernel" | "__kernel" => Kernel,
            "auto" | "register" | "_Noreturn" => Ignored,
            "__attribute__" | "__attribute" => Attribute,
            "_Alignas" => Alignas,
            "pipe" if version >= 200 => Unsupported("pipes are not supported"),
            "_Complex" | "_Imaginary" => Unsupported("OpenCL C has no complex types"),
            "__asm" | "__asm__" => Unsupported("inline assembly is not supported"),
            "if" => If,
            "else" => Else,
            "for" => For,
            "while" => While,
            "do" => Do,
            "switch" => Switch,
            "case" => Case,
            "default" => Default,
            "break" => Break,
            "continue" => Continue,
            "goto" => Goto,
            "return" => Return,
            "_Static_assert" => StaticAssert,
            "__label__" => LocalLabel,
            "sizeof" => Sizeof,
            "_Alignof" | "__alignof" | "__alignof__" => Alignof,
            "vec_step" => VecStep,
            "__builtin_vectorelements" => VectorElements,
            "_Countof" => Countof,
            "_Generic" => Generic,
            "__extension__" => Extension,
            "__builtin_astype" => AsType,
            "__builtin_convertvector" => ConvertVector,
            "__builtin_offsetof" => Offsetof,
            "__builtin_bit_cast" => BitCast,
            "__builtin_choose_expr" => ChooseExpr,
            "__builtin_types_compatible_p" => TypesCompatible,
            _ => return None,
        })
    }

    /// Whether a declaration or type name can start with this.
    pub fn is_specifier(self) -> bool {
        use Keyword::*;
        matches!(self, Word(_) | Struct | Union | Enum | Typeof | Const | Volatile | Restrict)
            || matches!(self, Space(_) | Access(_) | Typedef | Extern | Static | Inline | Kernel)
            || matches!(
                self,
                TypeofUnqual | AutoType | Ignored | Attribute | Alignas | Unsupported(_)
            )
    }
}
