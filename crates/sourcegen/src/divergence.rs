//! Shapes in which work-items part ways, and functions that work on their callers' arrays.

use crate::draft::optional;
use crate::types::{Scalar, Type};
use crate::writer::Writer;

impl Writer {
    /// A branch on data, with an arm that is long enough to be worth packing.
    pub fn costly_arm(&mut self, depth: u32) -> String {
        let chooser = self.data_below(5);
        let name = self.name("mixed");
        let arm = self.nested(|w| {
            let ty = Scalar::Uint.times(1);
            let start = w.value(ty, 1);
            let rounds = format!("{name} = ({name} ^ {name} >> 9) * 5 + 1;\n").repeat(24);
            let rounds = optional(&rounds).repeat(4);
            let result = w.absorb(ty.of(&name));
            format!("uint {name} = {start};\n{rounds}{result}{}", w.statements(depth))
        });
        format!("if ({chooser} == 1) {{\n{arm}}}\n")
    }

    /// Updates a range of a private array, which starts and ends where each work-item says.
    pub fn band(&mut self, array: &str, ty: Type, len: usize) -> String {
        let [first, last] = [(); 2].map(|()| self.data_below(len));
        let j = self.name("in_band");
        let head = match self.rng.u8(..3) {
            0 => format!("int {j} = {first}; {j} >= (int)({last}) / 2; {j}--"),
            step => format!("int {j} = {first}; {j} <= (int)({last}); {j} += {step}"),
        };
        let element = ty.of(format!("{array}[{j}]"));
        format!("for ({head}) {{\n{}{}}}\n", self.absorb(element.clone()), self.update(&element, 0))
    }

    /// Passes a private array, or its end, to a function that stays a call.
    pub fn call_with_array(&mut self, array: &str, ty: Type, len: usize) -> String {
        let name = self.name("stir");
        let skipped = if self.one_in(2) { self.data_below(len) } else { self.below(len) };
        let change = match self.rng.u8(..3) {
            0 if !ty.scalar.is_float() => "((uchar *)p)[count - 1] ^= 5;",
            _ => "p[count - 1] = p[0];",
        };
        self.definitions += &optional(&format!(
            "__attribute__((noinline)) void {name}({ty} *p, int count, {ty} more) {{\n\
             for (int i = 0; i < count; i++) p[i] += more;\n{change}\n}}\n"
        ));
        format!("{name}({array} + ({skipped}), {len} - ({skipped}), {});\n", self.leaf(ty))
    }
}
