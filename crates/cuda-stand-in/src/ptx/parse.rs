//! Reads PTX. It trusts the text to be valid: `ptxas` checks that in other tests.

use std::collections::HashMap;
use std::ops::Range;

use manylane_ir::Type;

use super::{
    DYNAMIC_SHARED_OFFSET, Function, Guard, Instruction, Number, Operand, Program, SHARED_WINDOW,
    SPECIAL_REGISTERS,
};
use crate::memory::{Kind, Memory};

type Result<T = ()> = std::result::Result<T, String>;

struct Parser<'a> {
    tokens: std::iter::Peekable<std::vec::IntoIter<&'a str>>,
    memory: &'a mut Memory,
    program: Program,
    /// The one that is being read.
    function: Function,
    variables: HashMap<&'a str, Operand>,
    registers: HashMap<&'a str, usize>,
}

/// Such as `.align 16 .b8 table[48]`.
struct Declaration<'a> {
    name: &'a str,
    align: usize,
    element_bytes: usize,
    /// 0 for an array whose size the launch gives.
    bytes: usize,
}

impl Program {
    /// Allocates the module's variables in `memory`.
    pub fn parse(text: &str, memory: &mut Memory) -> Result<Program> {
        let mut parser = Parser {
            tokens: tokens(text).into_iter().peekable(),
            memory,
            program: Program::default(),
            function: Function::default(),
            variables: HashMap::new(),
            registers: HashMap::new(),
        };
        while let Some(token) = parser.tokens.next() {
            match token {
                ".version" | ".target" | ".address_size" => _ = parser.next()?,
                ".visible" | ".extern" | ".weak" => {}
                ".entry" | ".func" => parser.function(token == ".entry")?,
                _ => parser.variable(token)?,
            }
        }
        Ok(parser.program)
    }
}

fn tokens(text: &str) -> Vec<&str> {
    let is_in_word = |c: char| c.is_alphanumeric() || "_$%.-:".contains(c);
    let mut tokens = Vec::new();
    for line in text.lines() {
        let mut rest = line.split("//").next().unwrap_or_default().trim();
        while let Some(first) = rest.chars().next() {
            let end = rest.find(|c| !is_in_word(c)).unwrap_or(rest.len()).max(first.len_utf8());
            tokens.push(&rest[..end]);
            rest = rest[end..].trim_start();
        }
    }
    tokens
}

fn number(word: &str) -> Option<Number> {
    let (lane, lanes) = word.strip_suffix("x2").map_or((word, 1), |lane| (lane, 2));
    let ty = match lane.split_at_checked(1)? {
        _ if word == "pred" => Type::BOOL,
        ("b" | "u" | "s", bits @ ("8" | "16" | "32" | "64")) => Type::int(bits.parse().ok()?),
        ("f", "16") => Type::F16,
        ("f", "32") => Type::F32,
        ("f", "64") => Type::F64,
        _ => return None,
    };
    Some(Number { ty: ty.with_lanes(lanes), is_signed: word.starts_with('s') })
}

fn constant(word: &str) -> Option<u64> {
    let word = word.trim_end_matches('U');
    match word.split_at_checked(2) {
        Some(("0x" | "0f" | "0d", digits)) => u64::from_str_radix(digits, 16).ok(),
        _ => word.parse::<i128>().ok().map(|value| value as u64),
    }
}

impl<'a> Parser<'a> {
    fn next(&mut self) -> Result<&'a str> {
        self.tokens.next().ok_or_else(|| "the text ends too soon".to_owned())
    }

    fn take(&mut self, token: &str) -> bool {
        self.tokens.next_if(|&next| next == token).is_some()
    }

    fn constant(&mut self) -> Result<u64> {
        let word = self.next()?;
        constant(word).ok_or_else(|| format!("`{word}` is no number"))
    }

    /// Items with commas between them, and then `end`.
    fn list<T>(&mut self, end: &str, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.take(end) {
            items.push(item(self)?);
            self.take(",");
        }
        Ok(items)
    }

    fn declaration(&mut self) -> Result<Declaration<'a>> {
        let mut align = 1;
        let mut element_bytes = 0;
        let name = loop {
            let word = self.next()?;
            match word.strip_prefix('.') {
                Some("align") => align = self.constant()? as usize,
                Some(word) if let Some(it) = number(word) => {
                    element_bytes = it.ty.bytes(64) as usize
                }
                Some(_) => {}
                None => break word,
            }
        };
        let count = if self.take("[") { self.list("]", Self::constant)?.iter().sum() } else { 1 };
        let bytes = element_bytes * count as usize;
        Ok(Declaration { name, align: align.max(element_bytes), element_bytes, bytes })
    }

    fn frame_variable(&mut self) -> Result<Range<usize>> {
        let Declaration { name, align, bytes, .. } = self.declaration()?;
        let start = self.function.frame_bytes.next_multiple_of(align);
        self.function.frame_bytes = start + bytes;
        self.variables.insert(name, Operand::Frame(start..start + bytes));
        Ok(start..start + bytes)
    }

    fn variable(&mut self, space: &str) -> Result {
        let Declaration { name, align, element_bytes, bytes } = self.declaration()?;
        let address = match space {
            ".shared" if bytes == 0 => SHARED_WINDOW + DYNAMIC_SHARED_OFFSET as u64,
            ".shared" => {
                let start = self.program.static_shared_bytes.next_multiple_of(align);
                self.program.static_shared_bytes = start + bytes;
                SHARED_WINDOW + start as u64
            }
            ".global" => {
                let values = match self.take("=") {
                    true if self.take("{") => self.list("}", Self::initial_value)?,
                    true => vec![self.initial_value()?],
                    false => Vec::new(),
                };
                let mut initial: Vec<_> =
                    manylane_ir::eval::lane_bytes(values, element_bytes as u32).collect();
                initial.resize(bytes, 0);
                let placed = self.memory.allocate(bytes, Kind::Device).and_then(|address| {
                    self.memory.bytes(address, bytes)?.copy_from_slice(&initial);
                    Ok(address)
                });
                placed.map_err(|status| format!("{status:?}"))?
            }
            _ => return Err(format!("`{space}` starts no declaration")),
        };
        self.variables.insert(name, Operand::Constant(address));
        self.take(";");
        Ok(())
    }

    /// `7`, `generic(table)+8`, or one byte of that, as in `0xFF00(generic(table)+8)`.
    fn initial_value(&mut self) -> Result<u64> {
        let word = self.next()?;
        let inner = if self.take("(") { self.list(")", Self::initial_value)?.pop() } else { None };
        let value = match (constant(word), inner, self.variables.get(word)) {
            (Some(mask), Some(whole), _) => (whole & mask) >> mask.trailing_zeros(),
            (Some(value), ..) | (_, Some(value), _) | (.., Some(&Operand::Constant(value))) => {
                value
            }
            _ => return Err(format!("`{word}` is not yet defined")),
        };
        Ok(value.wrapping_add(if self.take("+") { self.constant()? } else { 0 }))
    }

    fn function(&mut self, is_entry: bool) -> Result {
        self.function = Function::default();
        self.registers.clear();
        if self.take("(") {
            self.function.result = self.list(")", Self::frame_variable)?.remove(0);
        }
        let name = self.next()?;
        if self.take("(") {
            self.function.params = self.list(")", Self::frame_variable)?;
        }
        if is_entry {
            self.program.entry = name.to_owned();
        }
        while !self.take("{") {
            match self.next()? {
                ";" => return Ok(()),
                ".maxntid" => self.program.most_threads = self.constant()? as u32,
                _ => {}
            }
        }
        let mut tables = Vec::new();
        self.statements(&mut tables)?;
        for (table, labels) in tables {
            let places = labels.iter().map(|&label| self.function.labels[label][0]).collect();
            self.function.labels.insert(table.to_owned(), places);
        }
        self.function.register_count = self.registers.len();
        self.program.functions.insert(name.to_owned(), std::mem::take(&mut self.function));
        Ok(())
    }

    /// Reads up to a closing brace. Each table of labels is added to `tables`, under its own label.
    fn statements(&mut self, tables: &mut Vec<(&'a str, Vec<&'a str>)>) -> Result {
        loop {
            match self.next()? {
                "}" => return Ok(()),
                "{" => self.statements(tables)?,
                ";" => {}
                ".reg" | ".pragma" => _ = self.list(";", Self::next)?,
                ".param" | ".local" => _ = self.frame_variable()?,
                ".shared" => self.variable(".shared")?,
                word if let Some(label) = word.strip_suffix(':') => {
                    if self.take(".branchtargets") {
                        tables.push((label, self.list(";", Self::next)?));
                    }
                    self.function.labels.insert(label.to_owned(), vec![self.function.code.len()]);
                }
                "@" => {
                    let guard = Guard { wanted: !self.take("!"), predicate: self.operand()? };
                    let opcode = self.next()?;
                    self.instruction(Some(guard), opcode)?;
                }
                opcode => self.instruction(None, opcode)?,
            }
        }
    }

    fn instruction(&mut self, guard: Option<Guard>, opcode: &str) -> Result {
        let mut words = opcode.split('.');
        let instruction = Instruction {
            guard,
            name: words.next().unwrap_or_default().to_owned(),
            types: words.clone().filter_map(number).collect(),
            modifiers: words.filter(|word| number(word).is_none()).map(str::to_owned).collect(),
            operands: self.list(";", Self::operand)?,
        };
        self.function.code.push(instruction);
        Ok(())
    }

    fn operand(&mut self) -> Result<Operand> {
        Ok(match self.next()? {
            "{" => Operand::List(self.list("}", Self::operand)?),
            "(" => Operand::List(self.list(")", Self::operand)?),
            "[" => {
                let base = Box::new(self.operand()?);
                let offset = if self.take("+") { self.constant()? } else { 0 };
                self.take("]");
                Operand::Address { base, offset }
            }
            word if let Some(value) = constant(word) => Operand::Constant(value),
            word if let Some(variable) = self.variables.get(word) => variable.clone(),
            word if let Some((name, axis)) = word.split_once('.') => Operand::Special {
                register: SPECIAL_REGISTERS.iter().position(|&it| it == name).ok_or(word)?,
                axis: "xyz".find(axis).ok_or(word)?,
            },
            // LLVM's own temporaries have no `%`, and `_` stands for a result that is not wanted.
            word if word.starts_with(['%', '_']) && !word.starts_with("__") || word == "tmp" => {
                let next = self.registers.len();
                Operand::Register(*self.registers.entry(word).or_insert(next))
            }
            word => Operand::Name(word.to_owned()),
        })
    }
}
