//! The frame of a kernel: its parameters, its variables, its steps and its results.

use manylane_interp::Argument;

use crate::draft::optional;
use crate::grid::{EXTENTS, MOST_RADIUS, Origin};
use crate::sample::{PARAMETERS, Parameter, Sample};
use crate::types::Typed;
use crate::writer::Writer;

impl Writer {
    pub fn kernel(mut self, seed: u64) -> Sample {
        self.add_numbers();
        self.scope = self.grid.scope();
        let mut body = self.grid.prologue();
        if !self.grid.has_groups
            && !self.one_in(4)
            && let Some(test) = self.assume_own_inside()
        {
            body += &format!("if (!({test})) return;\n");
        }
        for _ in 0..self.pick(&[1, 1, 2, 2, 3]) {
            let ty = self.computed_type();
            body += &self.declare(ty);
        }
        let steps = self.pick(&[1, 1, 2, 2, 3]);
        let shared_step = self.rng.usize(..steps);
        for step in 0..steps {
            let is_shared = self.grid.has_groups && (step == shared_step || self.one_in(3));
            body += &if is_shared { self.group_step() } else { self.statement(2) };
        }
        for variable in self.scope.variables.clone() {
            body += &optional(&self.store_result(variable));
        }

        let [width, height, depth] = self.grid.local_size();
        let attribute = match self.grid.has_groups && self.one_in(4) {
            true => format!("__attribute__((reqd_work_group_size({width}, {height}, {depth})))\n"),
            false => String::new(),
        };
        let draft = format!(
            "{}{}kernel void random({PARAMETERS}) {{\n{}{body}}}\n",
            self.definitions,
            optional(&attribute),
            self.local_declarations
        );
        Sample { seed, range: self.grid.range, draft, parameters: self.parameters }
            .without_unused_parameters()
    }

    /// The scalar parameters, which a hot kernel may take for constants.
    fn add_numbers(&mut self) {
        let sizes =
            self.grid.axes().filter(|&axis| self.grid.extent_origin[axis] == Origin::Parameter);
        let mut numbers: Vec<_> =
            sizes.map(|axis| (EXTENTS[axis], self.grid.extent[axis] as i32)).collect();
        numbers.push(("radius", self.pick(&[0, 1, 1, MOST_RADIUS as i32, MOST_RADIUS as i32])));
        numbers.push(("bias", self.pick(&[0, 1, 3, -7, 255, 1 << 20, i32::MAX])));
        self.parameters.extend(numbers.into_iter().map(|(name, value)| Parameter {
            name: name.into(),
            ty: "int".into(),
            argument: Argument::Value(value.to_le_bytes().into()),
            written: None,
        }));
    }

    fn store_result(&mut self, variable: Typed) -> String {
        if self.may_use_images() && self.one_in(12) {
            return self.write_image(variable);
        }
        // Narrower results let the work be done in narrower types, but show less of it.
        let scalar = if self.one_in(2) { self.stored_scalar() } else { variable.ty.scalar };
        let plane = self.new_output(scalar, variable.ty.lanes);
        self.store_all(&plane, variable)
    }
}
