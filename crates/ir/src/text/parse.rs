//! Reads the text form. Names may be used before they are defined.

use std::str::FromStr;

use rustc_hash::FxHashMap;

use super::lex::{LINE_END, ParseError, Result, Tokens};
use super::mnemonic::has_dimension;
use super::plain_param_kind;
use crate::{
    AddressSpace, Args, Block, Collective, Edge, EntityRef, FuncId, Function, Global, GlobalData,
    Inlining, Inst, Kernel, KernelParam, Module, Op, ParamKind, Query, Relocation, Scalar, Slot,
    SlotData, Span, Terminator, Type, Unroll, Value, eval,
};

impl FromStr for Module {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Module> {
        let tokens = &mut Tokens::new(text);
        let symbols = Symbols::scan(tokens.clone())?;
        let mut module = Module::new(64);
        loop {
            tokens.skip_blank_lines();
            if tokens.peek().is_empty() {
                return Ok(module);
            } else if tokens.eat("address_bits") {
                let width = |token: &str| token.parse().ok().filter(|bits| matches!(bits, 32 | 64));
                module.address_bits = tokens.take("32 or 64", width)?;
            } else if tokens.eat("file") {
                module.files.push(tokens.string()?);
            } else {
                let exported = tokens.eat("export");
                let imported = tokens.eat("import");
                let link_once = tokens.eat("link_once");
                if tokens.eat("global") {
                    module.globals.push(GlobalData {
                        exported,
                        imported,
                        link_once,
                        ..global(tokens, &symbols)?
                    });
                } else {
                    let mut function =
                        FunctionParser::new(&symbols, &module).read(tokens, imported)?;
                    function.exported = exported;
                    function.link_once = link_once;
                    module.functions.push(function);
                }
            }
        }
    }
}

/// The functions and globals of the whole text.
#[derive(Default)]
struct Symbols {
    functions: FxHashMap<String, FuncId>,
    globals: FxHashMap<String, Global>,
}

impl Symbols {
    fn scan(mut tokens: Tokens) -> Result<Symbols> {
        fn define<T: EntityRef>(
            table: &mut FxHashMap<String, T>,
            tokens: &mut Tokens,
        ) -> Result<()> {
            let name = tokens.symbol()?;
            match table.insert(name.clone(), T::new(table.len())) {
                Some(_) => Err(tokens.error(format!("@{name} is defined twice"))),
                None => Ok(()),
            }
        }
        let mut symbols = Symbols::default();
        loop {
            match (tokens.next(), tokens.peek()) {
                ("", _) => return Ok(symbols),
                ("fn", "@") => define(&mut symbols.functions, &mut tokens)?,
                ("global", "@") => define(&mut symbols.globals, &mut tokens)?,
                _ => {}
            }
        }
    }
}

fn look_up<T: Copy>(table: &FxHashMap<String, T>, tokens: &mut Tokens) -> Result<T> {
    let name = tokens.symbol()?;
    table.get(&name).copied().ok_or_else(|| tokens.error(format!("@{name} is not defined")))
}

fn global(tokens: &mut Tokens, symbols: &Symbols) -> Result<GlobalData> {
    let name = tokens.symbol()?;
    let space = tokens.parse("an address space")?;
    let mut data = GlobalData::new(name, space, tokens.field("size")?, tokens.field("align")?);
    if tokens.eat("=") {
        let digits = tokens.string()?;
        let byte = |at: usize| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok();
        let bytes: Option<Vec<u8>> = (0..digits.len()).step_by(2).map(byte).collect();
        data.initial = bytes.ok_or_else(|| tokens.error("expected pairs of hexadecimal digits"))?;
    }
    while tokens.eat("[") {
        let offset = tokens.parse("an offset")?;
        tokens.expect(":")?;
        let target = look_up(&symbols.globals, tokens)?;
        data.relocations.push(Relocation { offset, target, addend: tokens.parse("an addend")? });
        tokens.expect("]")?;
    }
    Ok(data)
}

fn lane(tokens: &mut Tokens, ty: Type) -> Result<u64> {
    tokens.take("a number", |token| match token.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None if ty.scalar == Scalar::F32 => token.parse::<f32>().ok().map(|x| x.to_bits().into()),
        None if ty.is_float() => token.parse().ok().map(|x| eval::float_to_bits(ty, x)),
        None if ty.is_bool() && matches!(token, "true" | "false") => Some((token == "true").into()),
        None => token.parse::<i128>().ok().map(|x| x as u64),
    })
}

fn span(tokens: &mut Tokens) -> Result<Span> {
    if !tokens.eat("!") {
        return Ok(Span::NONE);
    }
    Ok(Span { file: tokens.parse("a file")?, line: tokens.field(":")?, column: tokens.field(":")? })
}

/// The values or the blocks of a function, by name.
struct Names<'a, T> {
    all: FxHashMap<&'a str, T>,
    /// What to say of each name that has been used and not yet defined.
    missing: FxHashMap<&'a str, ParseError>,
}

impl<'a, T: Copy> Names<'a, T> {
    fn new() -> Self {
        Names { all: FxHashMap::default(), missing: FxHashMap::default() }
    }

    fn mention(&mut self, tokens: &mut Tokens<'a>, make: impl FnOnce() -> T) -> Result<T> {
        let name = tokens.word()?;
        Ok(*self.all.entry(name).or_insert_with(|| {
            self.missing.insert(name, tokens.error(format!("{name} is not defined")));
            make()
        }))
    }

    fn define(&mut self, tokens: &mut Tokens<'a>, make: impl FnOnce() -> T) -> Result<T> {
        let name = tokens.peek();
        let item = self.mention(tokens, make)?;
        let first = self.missing.remove(name).map(|_| item);
        first.ok_or_else(|| tokens.error(format!("{name} is defined twice")))
    }

    fn finish(self) -> Result<()> {
        let first =
            self.missing.into_values().min_by_key(|error| (error.line, error.message.clone()));
        first.map_or(Ok(()), Err)
    }
}

struct FunctionParser<'a, 'm> {
    symbols: &'m Symbols,
    /// As much as has been read.
    module: &'m Module,
    function: Function,
    values: Names<'a, Value>,
    blocks: Names<'a, Block>,
    slots: FxHashMap<&'a str, Slot>,
}

/// A value whose definition is still to be read.
fn placeholder(function: &mut Function) -> Value {
    function.add_value(Op::Param, Type::VOID, &[], Span::NONE)
}

impl<'a, 'm> FunctionParser<'a, 'm> {
    fn new(symbols: &'m Symbols, module: &'m Module) -> Self {
        let function = Function::new("", &[], Type::VOID);
        let values = Names::new();
        let blocks = Names::new();
        let slots = FxHashMap::default();
        FunctionParser { symbols, module, function, values, blocks, slots }
    }

    fn read(mut self, tokens: &mut Tokens<'a>, imported: bool) -> Result<Function> {
        self.signature(tokens)?;
        self.function.imported = imported;
        if !imported {
            self.body(tokens)?;
        }
        self.values.finish()?;
        self.blocks.finish()?;
        Ok(self.function)
    }

    fn signature(&mut self, tokens: &mut Tokens<'a>) -> Result<()> {
        if tokens.eat("inline") {
            self.function.inlining = Inlining::Always;
        } else if tokens.eat("noinline") {
            self.function.inlining = Inlining::Never;
        }
        let is_kernel = tokens.eat("kernel");
        tokens.expect("fn")?;
        self.function.name = tokens.symbol()?;
        tokens.expect("(")?;
        let params = tokens.list(")", |tokens| self.param(tokens, Function::ENTRY))?;
        if tokens.eat("->") {
            self.function.result = tokens.parse("a type")?;
        }
        if is_kernel {
            let mut kernel = Kernel { params, ..Kernel::default() };
            if tokens.eat("group_size") {
                tokens.expect("[")?;
                let size = tokens.list("]", |tokens| tokens.parse("a size"))?.try_into();
                kernel.required_group_size =
                    Some(size.map_err(|_| tokens.error("expected 3 sizes"))?);
            }
            if tokens.eat("sub_group_size") {
                kernel.required_sub_group_size = Some(tokens.parse("a size")?);
            }
            if tokens.eat("sub_group_count") {
                kernel.required_sub_group_count = Some(tokens.parse("a count")?);
            }
            kernel.uniform_groups = tokens.eat("uniform_groups");
            kernel.waives_progress = tokens.eat("waives_progress");
            kernel.flushes_denormals = tokens.eat("flushes_denormals");
            if tokens.eat("attributes") {
                kernel.attributes = tokens.string()?;
            }
            self.function.kernel = Some(kernel);
        }
        self.function.span = span(tokens)?;
        Ok(())
    }

    /// Adds a parameter to `block`, and tells what it is to a kernel.
    fn param(&mut self, tokens: &mut Tokens<'a>, block: Block) -> Result<KernelParam> {
        let value = self.values.define(tokens, || placeholder(&mut self.function))?;
        tokens.expect(":")?;
        let ty = tokens.parse("a type")?;
        self.function[value].ty = ty;
        self.function[block].params.push(value);
        let mut param = KernelParam {
            name: String::new(),
            kind: plain_param_kind(ty),
            type_name: String::new(),
            is_const: false,
            is_volatile: false,
            is_restrict: false,
        };
        let annotated = tokens.eat("{");
        while annotated && !tokens.eat("}") {
            let facts = &mut self.function.pointer_facts[value];
            match tokens.word()? {
                "name" => param.name = tokens.string()?,
                "type" => param.type_name = tokens.string()?,
                "const" => param.is_const = true,
                "volatile" => param.is_volatile = true,
                "restrict" => param.is_restrict = true,
                "sampler" => param.kind = ParamKind::Sampler,
                "aggregate" => {
                    let size = tokens.parse("a size")?;
                    let align = tokens.parse("an alignment")?;
                    param.kind = ParamKind::Aggregate { size, align };
                }
                "align" => {
                    facts.align_log2 = tokens.parse::<u64>("a number")?.trailing_zeros() as u8
                }
                "distinct" => facts.distinct = true,
                "near" => facts.near = true,
                "size" => facts.size = Some(tokens.parse("a size")?),
                word => {
                    let kind =
                        word.parse().map_err(|_| tokens.error(format!("unknown note {word}")))?;
                    param.kind = ParamKind::Image(kind, tokens.parse("an image's access")?);
                }
            }
        }
        Ok(param)
    }

    fn body(&mut self, tokens: &mut Tokens<'a>) -> Result<()> {
        tokens.expect("{")?;
        tokens.skip_blank_lines();
        loop {
            let mut ahead = tokens.clone();
            let (name, ":", "size") = (ahead.next(), ahead.next(), ahead.peek()) else { break };
            let data = SlotData { size: ahead.field("size")?, align: ahead.field("align")? };
            self.slots.insert(name, self.function.slots.push(data));
            ahead.skip_blank_lines();
            *tokens = ahead;
        }
        let mut block = self.blocks.define(tokens, || Function::ENTRY)?;
        loop {
            self.block(tokens, block)?;
            tokens.skip_blank_lines();
            if tokens.eat("}") {
                return Ok(());
            }
            block = self.blocks.define(tokens, || self.function.add_block())?;
        }
    }

    /// All of a block that follows its name.
    fn block(&mut self, tokens: &mut Tokens<'a>, block: Block) -> Result<()> {
        if block != Function::ENTRY && tokens.eat("(") {
            tokens.list(")", |tokens| self.param(tokens, block))?;
        }
        if tokens.eat("unroll") {
            self.function[block].unroll = tokens.take("a count", |token| match token {
                "never" => Some(Unroll::Never),
                "fully" => Some(Unroll::Fully),
                count => count.parse().ok().map(Unroll::By),
            })?;
        }
        self.function[block].cold = tokens.eat("cold");
        tokens.expect(":")?;
        loop {
            tokens.skip_blank_lines();
            if let Some(terminator) = self.terminator(tokens)? {
                self.function[block].terminator = terminator;
                self.function[block].span = span(tokens)?;
                return Ok(());
            }
            let inst = self.inst(tokens)?;
            self.function[block].insts.push(inst);
            tokens.expect(LINE_END)?;
        }
    }

    fn operand(&mut self, tokens: &mut Tokens<'a>) -> Result<Value> {
        let ty = match tokens.peek() {
            "true" | "false" => Type::BOOL,
            word if word.parse::<Type>().is_ok() => tokens.parse("a type")?,
            _ => return self.values.mention(tokens, || placeholder(&mut self.function)),
        };
        if tokens.eat("undef") {
            Ok(self.function.undef(ty))
        } else if tokens.eat("[") {
            let lanes = tokens.list("]", |tokens| lane(tokens, ty))?;
            if lanes.is_empty() || lanes.len() != usize::from(ty.lanes) {
                return Err(tokens.error(format!("{ty} does not have {} lanes", lanes.len())));
            }
            Ok(self.function.constant_lanes(ty, &lanes))
        } else {
            Ok(self.function.constant(ty, lane(tokens, ty)?))
        }
    }

    fn operands(&mut self, tokens: &mut Tokens<'a>) -> Result<Args> {
        let mut args = Args::new();
        let mut more = !matches!(tokens.peek(), LINE_END | "!" | "}");
        while more {
            args.push(self.operand(tokens)?);
            more = tokens.eat(",");
        }
        Ok(args)
    }

    fn edge(&mut self, tokens: &mut Tokens<'a>) -> Result<Edge> {
        let block = self.blocks.mention(tokens, || self.function.add_block())?;
        if !tokens.eat("(") {
            return Ok(block.into());
        }
        Ok(Edge::new(block, &tokens.list(")", |tokens| self.operand(tokens))?))
    }

    fn terminator(&mut self, tokens: &mut Tokens<'a>) -> Result<Option<Terminator>> {
        Ok(Some(if tokens.eat("jump") {
            Terminator::Jump(self.edge(tokens)?)
        } else if tokens.eat("branch") {
            let condition = self.operand(tokens)?;
            let mut edge = || tokens.expect(",").and_then(|()| self.edge(tokens));
            Terminator::Branch { condition, edges: [edge()?, edge()?] }
        } else if tokens.eat("switch") {
            let value = self.operand(tokens)?;
            let mut cases = Vec::new();
            let mut edges = Vec::new();
            while edges.len() == cases.len() {
                tokens.expect(",")?;
                if tokens.peek_second() == ":" {
                    cases.push(lane(tokens, Type::I64)?);
                    tokens.next();
                }
                edges.push(self.edge(tokens)?);
            }
            if let ty @ Type { scalar: Scalar::I8 | Scalar::I16 | Scalar::I32, .. } =
                self.function.ty(value)
            {
                cases.iter_mut().for_each(|case| *case = ty.wrap(*case));
            }
            Terminator::Switch { value, cases, edges }
        } else if tokens.eat("return") {
            match self.operands(tokens)?[..] {
                [] => Terminator::Return(None),
                [value] => Terminator::Return(Some(value)),
                _ => return Err(tokens.error("a function returns one value at most")),
            }
        } else if tokens.eat("unreachable") {
            Terminator::Unreachable
        } else {
            return Ok(None);
        }))
    }

    fn op(&mut self, tokens: &mut Tokens<'a>) -> Result<Op> {
        let word = tokens.word()?;
        if let Some(lanes) = word.strip_prefix("call_lanes.").and_then(|lanes| lanes.parse().ok()) {
            return Ok(Op::CallLanes { callee: look_up(&self.symbols.functions, tokens)?, lanes });
        }
        Ok(match word {
            "shuffle" => {
                tokens.expect("[")?;
                Op::Shuffle(tokens.list("]", |tokens| tokens.parse("a lane"))?.into())
            }
            "slot_address" => {
                Op::SlotAddress(tokens.take("a slot", |name| self.slots.get(name).copied())?)
            }
            "global_address" => Op::GlobalAddress(look_up(&self.symbols.globals, tokens)?),
            "function_address" => Op::FunctionAddress(look_up(&self.symbols.functions, tokens)?),
            "call" => Op::Call(look_up(&self.symbols.functions, tokens)?),
            _ => word.parse().map_err(|_| tokens.error(format!("unknown operation {word}")))?,
        })
    }

    fn inst(&mut self, tokens: &mut Tokens<'a>) -> Result<Value> {
        let (value, ty) = if matches!(tokens.peek_second(), ":" | "=") {
            let value = self.values.define(tokens, || placeholder(&mut self.function))?;
            let ty = if tokens.eat(":") { Some(tokens.parse("a type")?) } else { None };
            tokens.expect("=")?;
            (value, ty)
        } else {
            (placeholder(&mut self.function), Some(Type::VOID))
        };
        let op = self.op(tokens)?;
        let args = self.operands(tokens)?;
        let ty =
            ty.or_else(|| self.implied_type(&op, &args).filter(|ty| ty.scalar != Scalar::Void));
        let ty = ty.ok_or_else(|| tokens.error(format!("this {op} needs its type written")))?;
        self.function[value] = Inst { op, ty, args, span: span(tokens)? };
        Ok(value)
    }

    fn implied_type(&self, op: &Op, args: &[Value]) -> Option<Type> {
        let arg = |index: usize| args.get(index).map(|&arg| self.function.ty(arg));
        Some(match op {
            Op::Unary(_) | Op::Binary(_) | Op::Fma | Op::Insert | Op::Permute => arg(0)?,
            Op::PackedSum(_) => arg(0)?,
            Op::Compare(_) => arg(0)?.with_element(Type::BOOL),
            Op::Select | Op::Atomic(_) => arg(1)?,
            Op::Extract | Op::Reduce(_) => arg(0)?.element(),
            Op::Shuffle(picks) => arg(0)?.with_lanes(picks.len() as u16),
            Op::PtrAdd => arg(1)?.with_element(arg(0)?),
            Op::SlotAddress(_) => Type::ptr(AddressSpace::Private),
            Op::GlobalAddress(global) => Type::ptr(self.module.globals.get(*global)?.space),
            Op::Call(callee) => self.module.functions.get(*callee)?.result,
            Op::Query(query, _) if has_dimension(*query) => self.module.size_type(),
            Op::Query(Query::Dimensions | Query::SubGroupCapacity, _) => Type::I32,
            Op::Collective(Collective::Ballot, _) => Type::I64,
            Op::Collective(..) => arg(0)?,
            _ => return None,
        })
    }
}
