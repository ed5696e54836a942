//! Prints the kernels as OpenCL C 1.2, for other makers' drivers.
//!
//! Each instruction becomes a constant. Loops, branches and indexing are put back as the kernel's
//! [`Outline`] says, since drivers optimize those best.

use std::fmt::{Display, Write as _};

use manylane_ir::{
    AtomicOp, BinaryOp, Block, Function, Module, Op, Query, Terminator, Type, Value,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::operations::{Operand, atomic, c_type, call, constant, operation, signed_type};
use super::{Construct, Kernel, Kernels, Outline, Subscript};

const PRELUDE: &str = "#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp16
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#endif
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
";

struct Printer<'a> {
    kernels: &'a Kernels,
    function: &'a Function,
    outline: &'a Outline,
    /// How to refer to each value that has been declared.
    names: FxHashMap<Value, String>,
    /// The instructions that an index or a `for` stands for.
    implied: FxHashSet<Value>,
    depth: usize,
    text: String,
}

impl Kernels {
    /// The kernels as OpenCL C 1.2. A pointer argument cannot point into the middle of a buffer
    /// there, so an `int` follows each: the position of the element that offsets count from.
    pub fn source(&self) -> String {
        self.kernels.iter().fold(PRELUDE.into(), |text, kernel| text + &print(self, kernel))
    }
}

fn print(kernels: &Kernels, kernel: &Kernel) -> String {
    let function = &kernels.module.functions[kernel.function];
    let mut printer = Printer {
        kernels,
        function,
        outline: &kernel.outline,
        names: FxHashMap::default(),
        implied: implied(function, &kernel.outline),
        depth: 1,
        text: String::new(),
    };
    let interface = function.kernel.as_ref().expect("it is a kernel");
    let mut parameters = Vec::new();
    for (&value, param) in function.params().iter().zip(&interface.params) {
        let name = &param.name;
        let ty = &param.type_name;
        if function.ty(value).is_ptr() {
            let access = if param.is_const { "const " } else { "" };
            parameters.push(format!("global {access}{ty} restrict {name}, int {name}_origin"));
            printer.line(format!("{name} += {name}_origin;"));
        } else {
            parameters.push(format!("{ty} {name}"));
        }
        printer.names.insert(value, name.clone());
    }
    printer.blocks(Function::ENTRY, None);
    let [x, y, z] = kernel.group_size;
    format!(
        "\nkernel __attribute__((reqd_work_group_size({x}, {y}, {z}))) void {}(\n    {})\n{{\n{}}}\n",
        kernel.name,
        parameters.join(",\n    "),
        printer.text
    )
}

fn implied(function: &Function, outline: &Outline) -> FxHashSet<Value> {
    let mut implied = FxHashSet::default();
    for (&address, &Subscript { index, .. }) in &outline.addresses {
        implied.insert(address);
        let mut offset = function[address].args[1];
        while offset != index && implied.insert(offset) {
            let Some(&operand) = function[offset].args.first() else { break };
            offset = operand;
        }
    }
    for construct in outline.constructs.values() {
        if let Construct::Loop { next, .. } = *construct {
            implied.insert(next);
        }
    }
    implied
}

impl Printer<'_> {
    fn line(&mut self, line: impl Display) {
        writeln!(self.text, "{:1$}{line}", "", 4 * self.depth.min(16)).expect("strings grow");
    }

    fn nested(&mut self, first: Block, end: Block) {
        self.depth += 1;
        self.blocks(first, Some(end));
        self.depth -= 1;
    }

    /// Prints from `block` on, until control returns or comes to `end`.
    fn blocks(&mut self, mut block: Block, end: Option<Block>) {
        let function = self.function;
        while Some(block) != end {
            for &inst in &function[block].insts {
                if !self.implied.contains(&inst) {
                    self.instruction(inst);
                }
            }
            block = match (&function[block].terminator, self.outline.constructs.get(&block)) {
                (Terminator::Branch { condition, edges }, Some(&Construct::Branch { join })) => {
                    self.branch(*condition, [edges[0].block, edges[1].block], join);
                    join
                }
                (Terminator::Jump(edge), _) if Some(edge.block) == end => return,
                (Terminator::Jump(edge), _) => self.count(edge.block, edge.args[0]),
                _ => return,
            };
        }
    }

    fn branch(&mut self, condition: Value, [then, otherwise]: [Block; 2], join: Block) {
        self.line(format!("if ({}) {{", self.operand(condition)));
        self.nested(then, join);
        let other = &self.function[otherwise];
        if !other.insts.is_empty() || self.function.successors(otherwise).ne([join]) {
            self.line("} else {");
            self.nested(otherwise, join);
        }
        self.line("}");
    }

    /// Prints the loop that starts at `head`, and returns the block after it.
    fn count(&mut self, head: Block, first: Value) -> Block {
        let Construct::Loop { last, step, .. } = self.outline.constructs[&head] else {
            unreachable!("only a loop is entered by a jump")
        };
        let counter = format!("i{}", self.names.len());
        self.names.insert(self.function[head].params[0], format!("(uint){counter}"));
        let [first, last] = [first, last].map(|limit| self.operand(limit).signed());
        self.line(format!(
            "for (int {counter} = {first}; {counter} <= {last}; {counter} += {step}) {{"
        ));
        let edges = self.function[head].terminator.edges();
        self.nested(edges[0].block, head);
        self.line("}");
        edges[1].block
    }

    fn operand(&self, value: Value) -> Operand {
        let ty = self.function.ty(value);
        match self.function.as_constant(value) {
            Some(bits) => constant(ty, bits),
            None => Operand { text: self.names[&value].clone(), ty, bits: None },
        }
    }

    /// The array and the index that an address is made of.
    fn element(&self, address: Value) -> [String; 2] {
        let Subscript { array, index } = self.outline.addresses[&address];
        [self.names[&array].clone(), self.operand(index).signed()]
    }

    fn declare_array(&mut self, array: Value, space: &str, bytes: u64) {
        let element = self.outline.elements[&array];
        let name = format!("a{}", self.names.len());
        let length = bytes * 8 / u64::from(element.bits());
        self.line(format!("{space}{} {name}[{length}];", c_type(element)));
        self.names.insert(array, name);
    }

    fn instruction(&mut self, inst: Value) {
        let Module { globals, functions, .. } = &self.kernels.module;
        let data = &self.function[inst];
        let args = &data.args[..];
        let operands = || args.iter().map(|&arg| self.operand(arg)).collect::<Vec<_>>();
        let ty = data.ty;
        let value = match data.op {
            Op::GlobalAddress(id) => return self.declare_array(inst, "local ", globals[id].size),
            Op::SlotAddress(slot) => {
                return self.declare_array(inst, "", self.function.slots[slot].size.into());
            }
            Op::Barrier(_) => {
                return self.line("barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);");
            }
            Op::Store(_) => {
                let [array, index] = self.element(args[0]);
                let value = self.operand(args[1]);
                return self.line(match value.ty.lanes {
                    1 => format!("{array}[{index}] = {value};"),
                    lanes => format!("vstore{lanes}({value}, 0, {array} + {index});"),
                });
            }
            Op::Atomic(manylane_ir::Atomic { op: AtomicOp::Update(op), .. }) => {
                let [array, index] = self.element(args[0]);
                let space = self.function.ty(args[0]).space().expect("it is a pointer");
                let address = format!("{array} + {index}");
                return self.line(atomic(op, space, &address, &self.operand(args[1])) + ";");
            }
            Op::Load(_) => match (self.element(args[0]), ty.lanes) {
                ([array, index], 1) => format!("{array}[{index}]"),
                ([array, index], lanes) => format!("vload{lanes}(0, {array} + {index})"),
            },
            Op::Query(Query::GroupId, dimension) => format!("get_group_id({dimension})"),
            Op::Query(Query::LocalId, dimension) => format!("get_local_id({dimension})"),
            Op::Call(callee) => call(&functions[callee].name, &operands()),
            // NVIDIA's assembler drops the negation in `min(min(x, -y), z)`, and its compiler finds
            // negations of its own. So a zero that they cannot see parts the two: no origin is negative.
            ref op @ Op::Binary(BinaryOp::Smin | BinaryOp::Smax) if ty.bits() == 32 => {
                let first = &self.names[&self.function.params()[0]];
                let mut operands = operands();
                for (it, _) in
                    operands.iter_mut().zip(args).filter(|it| self.function[*it.1].op == *op)
                {
                    it.text = format!("({it} + ((uint){first}_origin >> 31))");
                }
                operation(op, ty, &operands)
            }
            ref op => operation(op, ty, &operands()),
        };
        let name = format!("t{}", self.names.len());
        let declared = match ty.is_bool() && ty.is_vector() {
            // A comparison of vectors gives a signed mask as wide as its operands.
            true => signed_type(ty.with_element(Type::int(self.function.ty(args[0]).bits()))),
            false => c_type(ty),
        };
        self.line(format!("const {declared} {name} = {value};"));
        self.names.insert(inst, name);
    }
}
