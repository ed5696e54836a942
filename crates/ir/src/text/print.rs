//! Writes the text form. It copes with IR that the verifier would refuse.

use std::fmt::{self, Display, Formatter, from_fn};

use rustc_hash::FxHashSet;

use super::lex::is_word_char;
use super::plain_param_kind;
use crate::{
    Block, Edge, EntityRef, FuncId, Function, Global, GlobalData, Inlining, KernelParam, Module,
    Op, ParamKind, Relocation, Scalar, SecondaryMap, Span, Terminator, Type, Unroll, Value, cfg,
    eval,
};

impl Display for Module {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let symbols = Symbols::of(self);
        let mut header = Vec::new();
        if self.address_bits != 64 {
            header.push(format!("address_bits {}", self.address_bits));
        }
        if f.alternate() {
            header.extend(self.files.iter().map(|file| format!("file {}", quoted(file))));
        }
        header.extend(self.globals.iter().map(|(id, data)| symbols.define(id, data).to_string()));
        header.iter().try_for_each(|line| writeln!(f, "{line}"))?;
        for (id, function) in &self.functions {
            if id.index() > 0 || !header.is_empty() {
                writeln!(f)?;
            }
            Printer::new(function, &symbols, f.alternate()).function(f, symbols.function(id))?;
        }
        Ok(())
    }
}

/// Without the module's names, other functions and globals appear by number.
impl Display for Function {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        Printer::new(self, &Symbols::default(), f.alternate()).function(f, symbol(&self.name))
    }
}

impl Function {
    /// One instruction as `{:#}` prints it, for messages.
    pub fn display_inst(&self, inst: Value) -> String {
        Printer::exact(self).inst(inst).to_string()
    }
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

fn symbol(name: &str) -> String {
    if !name.is_empty() && name.chars().all(is_word_char) {
        format!("@{name}")
    } else {
        format!("@{}", quoted(name))
    }
}

fn commas<T: Display>(items: impl IntoIterator<Item = T> + Clone) -> impl Display {
    from_fn(move |f| {
        let mut items = items.clone().into_iter();
        items.next().map_or(Ok(()), |first| write!(f, "{first}"))?;
        items.try_for_each(|item| write!(f, ", {item}"))
    })
}

fn flags(flags: &[(bool, &str)]) -> String {
    flags.iter().filter(|(set, _)| *set).map(|(_, word)| format!("{word} ")).collect()
}

fn lane(ty: Type, raw: u64) -> String {
    match ty.scalar {
        _ if ty.is_int() => ty.signed(raw).to_string(),
        _ if !ty.is_float() => raw.to_string(),
        _ if eval::float_from_bits(ty, raw).is_nan() => format!("{raw:#x}"),
        Scalar::F64 => format!("{:?}", f64::from_bits(raw)),
        _ => format!("{:?}", eval::float_from_bits(ty, raw) as f32),
    }
}

/// A distinct name for each function, and for each global.
#[derive(Default)]
struct Symbols {
    functions: Vec<String>,
    globals: Vec<String>,
}

impl Symbols {
    fn of(module: &Module) -> Symbols {
        fn distinct<'a>(names: impl Iterator<Item = &'a String>) -> Vec<String> {
            let mut taken = FxHashSet::default();
            let unique = names.cloned().enumerate().map(|(index, mut name)| {
                while !taken.insert(name.clone()) {
                    name = format!("{name}.{index}");
                }
                symbol(&name)
            });
            unique.collect()
        }
        Symbols {
            functions: distinct(module.functions.values().map(|function| &function.name)),
            globals: distinct(module.globals.values().map(|global| &global.name)),
        }
    }

    fn function(&self, id: FuncId) -> String {
        self.functions.get(id.index()).cloned().unwrap_or_else(|| format!("@{id}"))
    }

    fn global(&self, id: Global) -> String {
        self.globals.get(id.index()).cloned().unwrap_or_else(|| format!("@{id}"))
    }

    fn define(&self, id: Global, data: &GlobalData) -> impl Display {
        from_fn(move |f| {
            let linkage = flags(&[
                (data.exported, "export"),
                (data.imported, "import"),
                (data.link_once, "link_once"),
            ]);
            let GlobalData { space, size, align, .. } = data;
            write!(f, "{linkage}global {} {space} size {size} align {align}", self.global(id))?;
            if !data.initial.is_empty() {
                write!(f, " = \"")?;
                data.initial.iter().try_for_each(|byte| write!(f, "{byte:02x}"))?;
                write!(f, "\"")?;
            }
            data.relocations.iter().try_for_each(|&Relocation { offset, target, addend }| {
                write!(f, " [{offset}: {} {addend}]", self.global(target))
            })
        })
    }
}

/// Prints the parts of one function.
pub(crate) struct Printer<'a> {
    function: &'a Function,
    symbols: &'a Symbols,
    /// Whether spans are shown, and the tables' own numbers.
    exact: bool,
    order: Vec<Block>,
    values: SecondaryMap<Value, Option<u32>>,
    blocks: SecondaryMap<Block, Option<u32>>,
}

impl<'a> Printer<'a> {
    /// For single lines, by the tables' own numbers.
    pub(crate) fn exact(function: &'a Function) -> Printer<'a> {
        static NONE: Symbols = Symbols { functions: Vec::new(), globals: Vec::new() };
        let values = SecondaryMap::new();
        let blocks = SecondaryMap::new();
        Printer { function, symbols: &NONE, exact: true, order: Vec::new(), values, blocks }
    }

    fn new(function: &'a Function, symbols: &'a Symbols, exact: bool) -> Printer<'a> {
        let mut printer = Printer { symbols, exact, ..Printer::exact(function) };
        let order = cfg::reverse_postorder(function);
        let mut numbers = 0..;
        for (position, &block) in order.iter().enumerate().filter(|_| !exact) {
            printer.blocks[block] = Some(position as u32);
            let defined = function[block].params.iter().chain(&function[block].insts);
            for &value in defined.filter(|&&value| function.ty(value) != Type::VOID) {
                printer.values[value] = numbers.next();
            }
        }
        Printer { order, ..printer }
    }

    fn name(&self, value: Value) -> impl Display {
        from_fn(move |f| match self.values[value] {
            Some(number) => write!(f, "v{number}"),
            None if self.exact => write!(f, "{value}"),
            None => write!(f, "unplaced.{value}"),
        })
    }

    fn operand(&self, value: Value) -> impl Display {
        from_fn(move |f| match self.function.values.get(value).map(|inst| (&inst.op, inst.ty)) {
            Some((Op::Const(raw), Type::BOOL)) => write!(f, "{}", *raw != 0),
            Some((Op::Const(raw), ty)) => write!(f, "{ty} {}", lane(ty, *raw)),
            Some((Op::ConstLanes(lanes), ty)) => {
                write!(f, "{ty} [{}]", commas(lanes.iter().map(|&raw| lane(ty, raw))))
            }
            Some((Op::Undef, ty)) => write!(f, "{ty} undef"),
            _ => write!(f, "{}", self.name(value)),
        })
    }

    fn operands(&self, values: &[Value]) -> impl Display {
        commas(values.iter().map(|&value| self.operand(value)))
    }

    fn label(&self, block: Block) -> Block {
        self.blocks[block].map_or(block, Block::from_u32)
    }

    fn edge(&self, edge: &Edge) -> impl Display {
        from_fn(move |f| match edge.args[..] {
            [] => write!(f, "{}", self.label(edge.block)),
            _ => write!(f, "{}({})", self.label(edge.block), self.operands(&edge.args)),
        })
    }

    fn span(&self, span: Span) -> impl Display {
        let shown = self.exact && span.line != 0;
        from_fn(move |f| match shown {
            true => write!(f, " !{}:{}:{}", span.file, span.line, span.column),
            false => Ok(()),
        })
    }

    pub(crate) fn inst(&self, value: Value) -> impl Display {
        from_fn(move |f| {
            let inst = &self.function[value];
            if inst.ty != Type::VOID {
                write!(f, "{}: {} = ", self.name(value), inst.ty)?;
            }
            write!(f, "{}", inst.op)?;
            match &inst.op {
                Op::Shuffle(picks) => write!(f, " [{}]", commas(picks.iter()))?,
                Op::SlotAddress(slot) => write!(f, " {slot}")?,
                Op::GlobalAddress(global) => write!(f, " {}", self.symbols.global(*global))?,
                Op::FunctionAddress(callee) | Op::Call(callee) | Op::CallLanes { callee, .. } => {
                    write!(f, " {}", self.symbols.function(*callee))?
                }
                _ => {}
            }
            if !inst.args.is_empty() {
                write!(f, " {}", self.operands(&inst.args))?;
            }
            write!(f, "{}", self.span(inst.span))
        })
    }

    pub(crate) fn terminator(&self, block: Block) -> impl Display {
        from_fn(move |f| {
            match &self.function[block].terminator {
                Terminator::Jump(edge) => write!(f, "jump {}", self.edge(edge))?,
                Terminator::Branch { condition, edges: [then, otherwise] } => {
                    let then = self.edge(then);
                    let otherwise = self.edge(otherwise);
                    write!(f, "branch {}, {then}, {otherwise}", self.operand(*condition))?
                }
                Terminator::Switch { value, cases, edges } => {
                    write!(f, "switch {}", self.operand(*value))?;
                    for (index, edge) in edges.iter().enumerate() {
                        let case = cases.get(index).map(|case| format!("{case}: "));
                        write!(f, ", {}{}", case.unwrap_or_default(), self.edge(edge))?;
                    }
                }
                Terminator::Return(Some(value)) => write!(f, "return {}", self.operand(*value))?,
                Terminator::Return(None) => write!(f, "return")?,
                Terminator::Unreachable => write!(f, "unreachable")?,
            }
            write!(f, "{}", self.span(self.function[block].span))
        })
    }

    fn param(&self, value: Value, interface: Option<&KernelParam>) -> String {
        let ty = self.function.ty(value);
        let facts = self.function.pointer_facts[value];
        let mut notes = String::new();
        if let Some(param) = interface {
            for (word, text) in [("name", &param.name), ("type", &param.type_name)] {
                if !text.is_empty() {
                    notes += &format!("{word} {} ", quoted(text));
                }
            }
            notes += &match param.kind {
                kind if kind == plain_param_kind(ty) => String::new(),
                ParamKind::Aggregate { size, align } => format!("aggregate {size} {align} "),
                ParamKind::Image(kind, access) => format!("{kind} {access} "),
                ParamKind::Sampler => "sampler ".into(),
                mismatched => format!("{mismatched:?} "),
            };
            notes += &flags(&[
                (param.is_const, "const"),
                (param.is_volatile, "volatile"),
                (param.is_restrict, "restrict"),
            ]);
        }
        if facts.align_log2 > 0 {
            notes += &format!("align {} ", 1u64 << facts.align_log2.min(63));
        }
        notes += &flags(&[(facts.distinct, "distinct"), (facts.near, "near")]);
        notes.extend(facts.size.map(|size| format!("size {size}")));
        match notes.trim_end() {
            "" => format!("{}: {ty}", self.name(value)),
            notes => format!("{}: {ty} {{{notes}}}", self.name(value)),
        }
    }

    fn signature(&self, f: &mut Formatter, name: String) -> fmt::Result {
        let function = self.function;
        let kernel = function.kernel.as_ref();
        let words = flags(&[
            (function.exported, "export"),
            (function.imported, "import"),
            (function.link_once, "link_once"),
            (function.inlining == Inlining::Always, "inline"),
            (function.inlining == Inlining::Never, "noinline"),
            (kernel.is_some(), "kernel"),
        ]);
        let params = function.params().iter().enumerate().map(|(index, &param)| {
            self.param(param, kernel.and_then(|kernel| kernel.params.get(index)))
        });
        write!(f, "{words}fn {name}({})", commas(params))?;
        if function.result != Type::VOID {
            write!(f, " -> {}", function.result)?;
        }
        if let Some(kernel) = kernel {
            if let Some(size) = kernel.required_group_size {
                write!(f, " group_size {size:?}")?;
            }
            if let Some(size) = kernel.required_sub_group_size {
                write!(f, " sub_group_size {size}")?;
            }
            if let Some(count) = kernel.required_sub_group_count {
                write!(f, " sub_group_count {count}")?;
            }
            if kernel.uniform_groups {
                write!(f, " uniform_groups")?;
            }
            if kernel.waives_progress {
                write!(f, " waives_progress")?;
            }
            if kernel.flushes_denormals {
                write!(f, " flushes_denormals")?;
            }
            if !kernel.attributes.is_empty() {
                write!(f, " attributes {}", quoted(&kernel.attributes))?;
            }
        }
        write!(f, "{}", self.span(function.span))
    }

    fn block(&self, f: &mut Formatter, block: Block) -> fmt::Result {
        let data = &self.function[block];
        write!(f, "{}", self.label(block))?;
        if block != Function::ENTRY && !data.params.is_empty() {
            write!(f, "({})", commas(data.params.iter().map(|&param| self.param(param, None))))?;
        }
        match data.unroll {
            Unroll::Auto => {}
            Unroll::Never => write!(f, " unroll never")?,
            Unroll::Fully => write!(f, " unroll fully")?,
            Unroll::By(count) => write!(f, " unroll {count}")?,
        }
        writeln!(f, "{}:", if data.cold { " cold" } else { "" })?;
        data.insts.iter().try_for_each(|&inst| writeln!(f, "    {}", self.inst(inst)))?;
        writeln!(f, "    {}", self.terminator(block))
    }

    fn function(&self, f: &mut Formatter, name: String) -> fmt::Result {
        self.signature(f, name)?;
        if self.function.imported {
            return writeln!(f);
        }
        writeln!(f, " {{")?;
        let mut used = FxHashSet::default();
        for inst in self.order.iter().flat_map(|&block| &self.function[block].insts) {
            if let Op::SlotAddress(slot) = self.function[*inst].op {
                used.insert(slot);
            }
        }
        for (slot, data) in self.function.slots.iter().filter(|(slot, _)| used.contains(slot)) {
            writeln!(f, "    {slot}: size {} align {}", data.size, data.align)?;
        }
        self.order.iter().try_for_each(|&block| self.block(f, block))?;
        writeln!(f, "}}")
    }
}
