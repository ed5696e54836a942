//! What one work-item does by itself, but for loops.

use crate::draft::{mentions, optional, reducible};
use crate::sample::Parameter;
use crate::types::{Scalar, Type, Typed};
use crate::writer::{Array, Writer};

impl Writer {
    /// A few statements, nested at most `depth` deep.
    pub fn statements(&mut self, depth: u32) -> String {
        let mut text = self.statement(depth);
        while self.spare_leaves > 0 && self.one_in(2) {
            text += &self.statement(depth);
        }
        text
    }

    pub fn statement(&mut self, depth: u32) -> String {
        let inner = |w: &mut Writer| w.statements(depth - 1);
        optional(&match self.rng.u8(if depth == 0 { 0..12 } else { 4..35 }) {
            0..8 => self.update_variable(),
            8 | 9 => self.update_output(),
            10 => self.count(),
            11 if self.scope.may_jump => {
                format!("if ({}) {};\n", self.condition(), self.pick(&["break", "continue"]))
            }
            11 => self.update_variable(),
            12..16 => self.guarded(inner),
            16 | 17 => self.branch(depth - 1),
            18 => self.switch(),
            19 | 20 => self.with_private_array(depth - 1),
            21 => self.with_record(depth - 1),
            22 if !self.scope.is_in_helper => self.call(inner),
            23 | 24 => self.sum_of_narrow_values(),
            25 => self.shared_out_array(),
            26 => self.carry_chain(),
            27 | 28 => self.costly_arm(depth - 1),
            _ => self.any_loop(inner),
        })
    }

    /// Mostly combines a new value with the old one, so that no earlier fault is hidden.
    pub fn update(&mut self, Typed { text, ty }: &Typed, depth: u32) -> String {
        let value = self.value(*ty, depth);
        let is_float = ty.scalar.is_float();
        match self.rng.u8(..10) {
            0 => format!("{text} = {value};\n"),
            1 => format!("{text} = {}max({text}, {value});\n", if is_float { "f" } else { "" }),
            2 if !is_float => format!("{text} = {text} * ({ty})31 + {value};\n"),
            3 if !is_float => format!("{text} ^= {value};\n"),
            4 => format!("{text} -= {value};\n"),
            _ => format!("{text} += {value};\n"),
        }
    }

    pub fn variable(&mut self) -> Typed {
        self.pick(&self.scope.variables.clone())
    }

    pub fn update_variable(&mut self) -> String {
        let mut variable = self.variable();
        if variable.ty.lanes > 1 && self.one_in(3) {
            let mut lanes: Vec<usize> = (0..variable.ty.lanes).collect();
            self.rng.shuffle(&mut lanes);
            lanes.truncate(self.rng.usize(1..=lanes.len().min(4)));
            let digits: String = lanes.iter().map(|lane| format!("{lane:x}")).collect();
            variable =
                variable.ty.scalar.times(lanes.len()).of(format!("{}.s{digits}", variable.text));
        }
        let depth = self.pick(&[0, 1, 1, 2]);
        self.update(&variable, depth)
    }

    /// Adds `value` to some variable.
    pub fn absorb(&mut self, value: Typed) -> String {
        let Typed { text, ty } = self.variable();
        format!("{text} += {};\n", self.convert(value, ty))
    }

    /// Declares a variable for the rest of the scope.
    pub fn declare(&mut self, ty: Type) -> String {
        let name = self.name("v");
        let value = if self.one_in(2) { format!("({ty})0") } else { self.value(ty, 1) };
        self.scope.variables.push(ty.of(&name));
        optional(&format!("{ty} {name} = {value};\n"))
    }

    /// Runs `body` if a nearby point is in the domain.
    pub fn guarded(&mut self, body: impl FnOnce(&mut Writer) -> String) -> String {
        self.nested(|w| {
            let test = w.assume_nearby_inside();
            format!("if ({test}) {{\n{}}}\n", body(w))
        })
    }

    fn branch(&mut self, depth: u32) -> String {
        let condition = self.condition();
        let taken = self.nested(|w| w.statements(depth));
        let otherwise = match self.one_in(2) {
            true => optional(&format!(" else {{\n{}}}", self.nested(|w| w.statements(depth)))),
            false => String::new(),
        };
        reducible(&format!("if ({condition}) {{\n{taken}}}{otherwise}\n"), &taken)
    }

    fn switch(&mut self) -> String {
        let selector = self.below(5);
        let cases = ["case 0", "case 1", "case 3", "default"].map(|label| {
            let exit = self.pick(&["break;\n", "break;\n", ""]);
            optional(&format!("{label}: {{\n{}{exit}}}\n", self.update_variable()))
        });
        format!("switch ({selector}) {{\n{}}}\n", cases.concat())
    }

    /// A few words of a long multiplication.
    fn carry_chain(&mut self) -> String {
        let ty = self.pick(&[Scalar::Uint, Scalar::Uint, Scalar::Ulong]).times(1);
        let carry = self.name("carry");
        let finish = self.pick(&[
            "$c = high + (low < $c) + (word < low);",
            "if (low < $c) high++; if (word < low) high++; $c = high;",
        ]);
        let finish = finish.replace("$c", &carry);
        let trips = self.pick(&[1, 2, 4]).min(self.spare_trips());
        let steps = self.counted(trips, |w, _| {
            let [x, y, word] = [(); 3].map(|()| w.leaf(ty));
            format!(
                "{ty} first = ({x}) * 0x9e3779b1u, second = ~({y}), word = {word};\n\
                 {ty} low = first * second + {carry}, high = mul_hi(first, second);\n\
                 word += low; {finish}\n{}",
                w.absorb(ty.of("word"))
            )
        });
        format!("{ty} {carry} = 0;\n{steps}{}", self.absorb(ty.of(&carry)))
    }

    /// Fills a private array, rearranges it, and reads it.
    fn with_private_array(&mut self, depth: u32) -> String {
        let ty = self.stored_type();
        let len = self.pick(&[2, 3, 4, 5, 9, 16, 33]).min(self.spare_trips().max(2));
        let name = self.name("array");
        let fill = self.counted(len, |w, i| format!("{name}[{i}] = {};\n", w.value(ty, 1)));
        let last = len - 1;
        let change = match self.rng.u8(..8) {
            0 if ty.lanes == 1 && len * len <= self.spare_trips() => format!(
                "for (int a = 0; a < {last}; a++) for (int b = 0; b < {last} - a; b++) {{\n\
                 {ty} low = {name}[b], high = {name}[b + 1];\n\
                 if (high < low) {name}[b] = high, {name}[b + 1] = low;\n}}\n"
            ),
            1 => format!(
                "for (int a = {last}; a > 0; a--) {name}[a] = {name}[a - 1];\n{name}[0] = {};\n",
                self.leaf(ty)
            ),
            2 => self.any_loop(|w| {
                let index = w.data_below(len);
                format!("{name}[{index}] += ({ty})1;\n")
            }),
            3 | 4 => self.band(&name, ty, len),
            5 => self.call_with_array(&name, ty, len),
            _ => {
                let element = ty.of(format!("{name}[{}]", self.below(len)));
                self.update(&element, 1)
            }
        };
        let element = ty.of(format!("{name}[{}]", self.below(len)));
        let uses = self.nested(|w| {
            w.scope.arrays.push(Array { name: name.clone(), space: "private", ty, len });
            optional(&w.absorb(element)) + &w.statement(depth)
        });
        format!("{ty} {name}[{len}];\n{fill}{}{uses}", optional(&change))
    }

    /// Puts `body` in a function that asks for the ids again, and calls it.
    pub fn call(&mut self, body: impl FnOnce(&mut Writer) -> String) -> String {
        let Typed { text: variable, ty } = self.variable();
        let name = self.name("helper");
        let body = self.nested(|w| {
            let runs = w.scope.runs;
            w.scope = w.grid.scope();
            w.scope.runs = runs;
            w.scope.is_in_helper = true;
            w.scope.variables.push(ty.of("value"));
            w.grid.prologue() + &body(w)
        });
        let used = || self.parameters.iter().filter(|one| mentions(&body, &one.name));
        let parameters: String =
            used().map(|one| format!(", {}", Parameter::declaration(one))).collect();
        let arguments: String = used().map(|one| format!(", {}", one.name)).collect();
        let attribute =
            self.pick(&["__attribute__((noinline)) ", "__attribute__((noinline)) ", ""]);
        let (function, call) = match self.one_in(3) {
            true => (
                format!(
                    "void {name}({ty} *place{parameters}) {{\n\
                     {ty} value = *place;\n{body}*place = value;\n}}\n"
                ),
                format!(
                    "{ty} {name}_copy = {variable};\n\
                     {name}(&{name}_copy{arguments});\n{variable} = {name}_copy;\n"
                ),
            ),
            false => (
                format!("{ty} {name}({ty} value{parameters}) {{\n{body}return value;\n}}\n"),
                format!("{variable} = {name}({variable}{arguments});\n"),
            ),
        };
        self.definitions += &optional(&format!("{attribute}{function}"));
        call
    }
}
