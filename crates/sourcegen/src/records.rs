//! Structs: in buffers, in variables and passed by value.

use manylane_interp::Argument;

use crate::draft::optional;
use crate::planes::Layout;
use crate::types::{Type, Typed};
use crate::writer::Writer;

/// The kernel's one struct type, `Record`, and the parameters that hold some.
#[derive(Clone)]
pub(crate) struct Record {
    /// By name. Padding is among them, since a copy need not keep what no field covers.
    fields: Vec<Typed>,
    buffer: String,
    value: String,
}

impl Writer {
    fn record_data(&mut self, fields: &[Typed], count: usize) -> Vec<u8> {
        let types = fields.iter().map(|field| field.ty).cycle().take(count * fields.len());
        types.flat_map(|ty| ty.scalar.data(ty.lanes, &mut self.rng)).collect()
    }

    fn record(&mut self) -> Record {
        if let Some(record) = &self.record {
            return record.clone();
        }
        let is_packed = self.one_in(5);
        let mut types: Vec<Type> = (0..self.rng.usize(2..6)).map(|_| self.stored_type()).collect();
        types.iter_mut().for_each(|ty| ty.lanes = ty.lanes.next_power_of_two().min(4));
        if !is_packed {
            types.sort_by_key(|ty| std::cmp::Reverse(ty.bytes()));
            let size = |types: &[Type]| types.iter().map(|ty| ty.bytes()).sum::<usize>();
            while !size(&types).is_multiple_of(types[0].bytes()) {
                types.push(types[types.len() - 1]);
            }
        }
        let fields: Vec<Typed> = types.iter().map(|ty| ty.of(self.name("f"))).collect();
        let members = fields.iter().map(|Typed { text, ty }| format!("{ty} {text}; "));
        let attribute = if is_packed { "__attribute__((packed)) " } else { "" };
        let members: String = members.collect();
        self.definitions +=
            &optional(&format!("typedef struct {attribute}{{ {members}}} Record;\n"));
        let all = Argument::Buffer(self.record_data(&fields, self.grid.points()));
        let one = Argument::Value(self.record_data(&fields, 1));
        let buffer = self.parameter("records", "global const Record *".into(), all);
        let value = self.parameter("settings", "Record".into(), one);
        self.record.insert(Record { fields, buffer, value }).clone()
    }

    fn any_record(&mut self) -> String {
        let Record { buffer, value, .. } = self.record();
        let point = self.point();
        if self.one_in(5) {
            value
        } else {
            format!("{buffer}[{}]", self.point_index(Layout::Rows, &point))
        }
    }

    pub fn read_field(&mut self) -> Typed {
        let fields = self.record().fields;
        let Typed { text, ty } = self.pick(&fields);
        ty.of(format!("{}.{text}", self.any_record()))
    }

    /// Copies a record to a variable, works on it, and perhaps stores it whole.
    pub fn with_record(&mut self, depth: u32) -> String {
        let fields = self.record().fields;
        let copy = self.name("record");
        let mut text = format!("Record {copy} = {};\n", self.any_record());
        if self.one_in(3) {
            let condition = self.condition();
            let other = self.any_record();
            text += &optional(&format!("if ({condition}) {copy} = {other};\n"));
        }
        text += &self.nested(|w| {
            for Typed { text, ty } in &fields {
                // The bits of a NaN that was worked out would show in a stored record.
                let list = if ty.scalar.is_float() {
                    &mut w.scope.readable
                } else {
                    &mut w.scope.variables
                };
                list.push(ty.of(format!("{copy}.{text}")));
            }
            w.statements(depth)
        });
        let data = Argument::Buffer(self.record_data(&fields, self.grid.points()));
        let output = self.parameter("kept", "global Record *".into(), data);
        text + &optional(&self.at_own_point(|w, point| {
            format!("{output}[{}] = {copy};\n", w.point_index(Layout::Rows, point))
        }))
    }
}
