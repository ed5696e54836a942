//! Buffers with some channels for each point of the domain, and tables.
//!
//! An input is only read. In an output, each work-item uses its own point alone.

use manylane_interp::Argument;

use crate::draft::optional;
use crate::grid::EXTENTS;
use crate::types::{Scalar, Type, Typed};
use crate::writer::{Array, Writer};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Layout {
    Rows,
    /// Each row but the last is followed by so many unused points.
    PaddedRows(usize),
    Columns,
    /// Rows from right to left.
    Mirrored,
    /// All of one channel, and then all of the next.
    Planar,
}

#[derive(Clone)]
pub(crate) struct Plane {
    pub name: String,
    pub scalar: Scalar,
    pub channels: usize,
    pub layout: Layout,
    /// The number of scalars.
    pub len: usize,
    /// Other pointers to the same place, to write through or only to read.
    writable_aliases: Vec<String>,
    constant_aliases: Vec<String>,
}

/// The most bytes in a `constant` buffer on every device.
const CONSTANT_BYTES: usize = 1 << 16;

impl Writer {
    fn plane(&mut self, scalar: Scalar, channels: usize, layout: Layout) -> (Plane, Argument) {
        let rows = self.grid.points() / self.grid.extent[0];
        let padding = if let Layout::PaddedRows(each) = layout { each * (rows - 1) } else { 0 };
        let len = (self.grid.points() + padding) * channels;
        let plane = Plane {
            name: String::new(),
            scalar,
            channels,
            layout,
            len,
            writable_aliases: Vec::new(),
            constant_aliases: Vec::new(),
        };
        (plane, Argument::Buffer(scalar.data(len, &mut self.rng)))
    }

    fn any_layout(&mut self) -> Layout {
        let rare = [Layout::PaddedRows(3), Layout::Columns, Layout::Mirrored, Layout::Planar];
        rare.get(self.rng.usize(..12)).copied().unwrap_or(Layout::Rows)
    }

    pub fn new_input(&mut self, scalar: Scalar, channels: usize, layout: Layout) -> Plane {
        let (plane, data) = self.plane(scalar, channels, layout);
        let restrict = self.pick(&["", "", "restrict"]);
        let name = self.parameter("in", format!("global const {scalar} *{restrict}"), data);
        self.inputs.push_mut(Plane { name, ..plane }).clone()
    }

    pub fn input(&mut self) -> Plane {
        if !self.inputs.is_empty() && !self.one_in(1 + 2 * self.inputs.len() as u32) {
            return self.pick(&self.inputs.clone());
        }
        let Type { scalar, lanes } = self.stored_type();
        let channels = self.pick(&[lanes, lanes, lanes, lanes, lanes, 2, 3, 4, 6]);
        let layout = self.any_layout();
        self.new_input(scalar, channels, layout)
    }

    pub fn new_output(&mut self, scalar: Scalar, channels: usize) -> Plane {
        let layout = self.any_layout();
        let (mut plane, data) = self.plane(scalar, channels, layout);
        let alias = Argument::Alias { argument: self.parameters.len(), offset: 0 };
        let pointer = format!("global {scalar} *");
        plane.name = self.result("out", pointer.clone(), scalar, data);
        match self.rng.u8(..16) {
            0 | 1 => plane.writable_aliases.push(self.parameter("same", pointer, alias)),
            2 => plane.writable_aliases.push(format!("(({pointer})(ulong){})", plane.name)),
            3 if plane.len * scalar.bytes() <= CONSTANT_BYTES => {
                let name = self.parameter("same", format!("constant {scalar} *"), alias);
                plane.constant_aliases.push(name);
            }
            _ => {}
        }
        self.outputs.push_mut(plane).clone()
    }

    pub fn output(&mut self) -> Plane {
        if !self.outputs.is_empty() && !self.one_in(4) {
            return self.pick(&self.outputs.clone());
        }
        let Type { scalar, lanes } = self.stored_type();
        let channels = self.pick(&[lanes, lanes, lanes, 2, 3, 4, 7]);
        self.new_output(scalar, channels)
    }

    /// The number of a point among all those of a buffer.
    pub fn point_index(&mut self, layout: Layout, point: &[String]) -> String {
        let mut steps: Vec<(String, String)> =
            point.iter().zip(EXTENTS).map(|(at, extent)| (at.clone(), extent.into())).collect();
        match layout {
            Layout::PaddedRows(padding) => steps[0].1 = format!("(W + {padding})"),
            Layout::Columns => steps.reverse(),
            Layout::Mirrored => steps[0].0 = format!("(W - 1 - {})", point[0]),
            Layout::Rows | Layout::Planar => {}
        }
        let (outermost, _) = steps.pop().expect("there is an axis");
        let spelling = self.rng.u8(..8);
        steps.iter().rfold(outermost, |outer, (at, extent)| match spelling {
            0 => format!("mad24((int){outer}, {extent}, (int){at})"),
            1 => format!("((size_t){outer} * {extent} + {at})"),
            2 => format!("({at} + {extent} * (uint){outer})"),
            _ => format!("({outer} * {extent} + {at})"),
        })
    }

    /// The number of points in the domain.
    pub fn point_count(&self) -> String {
        format!("({})", EXTENTS[self.grid.axes()].join(" * "))
    }

    /// The index of a scalar, given [`Writer::point_index`].
    fn scalar_index(&self, plane: &Plane, point: &str, channel: &str) -> String {
        match plane.layout {
            _ if plane.channels == 1 => point.into(),
            Layout::Planar => format!("{channel} * {} + {point}", self.point_count()),
            _ => format!("{point} * {} + {channel}", plane.channels),
        }
    }

    /// One channel of an input at a point.
    pub fn load_channel(&mut self, plane: &Plane, point: &[String], channel: &str) -> Typed {
        let point = self.point_index(plane.layout, point);
        let index = self.scalar_index(plane, &point, channel);
        plane.scalar.times(1).of(format!("{}[{index}]", plane.name))
    }

    /// A load from an input near the current position, of `lanes` lanes if that is easy.
    pub fn load(&mut self, lanes: usize) -> Typed {
        let plane = self.input();
        let point = self.point();
        let Plane { name, scalar, len, .. } = &plane;
        let ty = scalar.times(lanes);
        let wide = self.pick(&[Scalar::Ushort, Scalar::Uint, Scalar::Int, Scalar::Ulong]);
        let widening = if scalar.is_float() { 0 } else { wide.bytes() / scalar.bytes() };
        let is_packed = plane.layout != Layout::Planar;
        let index = self.point_index(plane.layout, &point);
        let start = self.scalar_index(&plane, &index, "0");
        match self.rng.u8(..12) {
            0..4 if is_packed && plane.channels == lanes && lanes > 1 && lanes != 3 => {
                ty.of(format!("((global const {ty} *){name})[{index}]"))
            }
            0..10 if is_packed && plane.channels == lanes && lanes > 1 => {
                ty.of(format!("vload{lanes}({index}, {name})"))
            }
            0..8 if lanes > 1 && *len >= lanes => {
                let first = format!("{name} + min((int)({start}), {})", len - lanes);
                ty.of(match self.config.unaligned && lanes != 3 && self.one_in(4) {
                    true => format!("(*(global const {ty} *)({first}))"),
                    false => format!("vload{lanes}(0, {first})"),
                })
            }
            0..6 if is_packed && widening > 1 && plane.channels == widening => {
                wide.times(1).of(format!("((global const {wide} *){name})[{index}]"))
            }
            0 if self.config.unaligned && widening > 1 && *len >= widening => {
                let start = format!("min((int)({start}), {})", len - widening);
                wide.times(1).of(format!("(*(global const {wide} *)({name} + {start}))"))
            }
            1 if lanes == 1 => {
                let moved = format!("(int)({start}) + {}", self.offset(5).text);
                ty.of(format!("{name}[clamp({moved}, 0, {})]", len - 1))
            }
            2 if lanes == 1 => {
                let other = self.new_input(*scalar, plane.channels, plane.layout).name;
                ty.of(format!("({} ? {name} : {other})[{start}]", self.id_condition()))
            }
            _ => {
                let channel = self.below(plane.channels);
                self.load_channel(&plane, &point, &channel)
            }
        }
    }

    /// Writes a statement that runs only if the work-item's own point, which it is given, exists.
    pub fn at_own_point(&mut self, write: impl FnOnce(&mut Writer, &[String]) -> String) -> String {
        self.nested(|w| {
            let test = w.assume_own_inside();
            let point: Vec<String> = w.grid.axes().map(|axis| w.grid.own(axis).plain).collect();
            let body = write(w, &point);
            test.map(|test| format!("if ({test}) {{\n{body}}}\n")).unwrap_or(body)
        })
    }

    /// Stores all of `value`, or as many lanes as the output has channels.
    pub fn store_all(&mut self, plane: &Plane, value: Typed) -> String {
        self.at_own_point(|w, point| {
            let Plane { name, channels, .. } = plane;
            let ty = plane.scalar.times(*channels);
            let index = w.point_index(plane.layout, point);
            let value = w.convert(value, ty);
            let is_packed = plane.layout != Layout::Planar;
            match w.rng.u8(..3) {
                _ if *channels == 1 => format!("{name}[{index}] = {value};\n"),
                0 if is_packed && *channels != 3 => {
                    format!("((global {ty} *){name})[{index}] = {value};\n")
                }
                0 | 1 if is_packed => format!("vstore{channels}({value}, {index}, {name});\n"),
                _ => {
                    let whole = w.name("t");
                    let stores = (0..*channels).map(|lane| {
                        let index = w.scalar_index(plane, &index, &lane.to_string());
                        optional(&format!("{name}[{index}] = {whole}.s{lane:x};\n"))
                    });
                    format!("{ty} {whole} = {value};\n{}", stores.collect::<String>())
                }
            }
        })
    }

    /// Changes some channels of an output. Later values may read them back, by any of its names.
    pub fn update_output(&mut self) -> String {
        let plane = self.output();
        let ty = plane.scalar.times(1);
        let writable = [std::slice::from_ref(&plane.name), &plane.writable_aliases].concat();
        let readable = [&writable[..], &plane.constant_aliases].concat();
        self.at_own_point(|w, point| {
            let index = w.point_index(plane.layout, point);
            let mut text = String::new();
            for _ in 0..w.rng.usize(1..=(plane.channels + readable.len() - 1).min(4)) {
                let channel = w.below(plane.channels);
                let place = w.scalar_index(&plane, &index, &channel);
                let earlier = format!("{}[{place}]", w.pick(&readable));
                w.scope.readable.push(ty.of(earlier));
                text += &optional(&match w.unaligned_place(&plane, &index) {
                    Some(place) => w.update(&place, 1),
                    None => {
                        let name = w.pick(&writable);
                        w.update(&ty.of(format!("{name}[{place}]")), 1)
                    }
                });
            }
            text
        })
    }

    /// Now and then, several channels of a point as one wider integer.
    fn unaligned_place(&mut self, plane: &Plane, point: &str) -> Option<Typed> {
        let wide = self.pick(&[Scalar::Ushort, Scalar::Uint, Scalar::Ulong]);
        let widening = wide.bytes() / plane.scalar.bytes();
        let fits = (2..=plane.channels).contains(&widening) && plane.layout != Layout::Planar;
        (fits && self.config.unaligned && !plane.scalar.is_float() && self.one_in(2)).then(|| {
            let channel = self.below(plane.channels - widening + 1);
            let index = self.scalar_index(plane, point, &channel);
            wide.times(1).of(format!("(*(global {wide} *)({} + {index}))", plane.name))
        })
    }

    /// A small array that is only read: in the program, or behind a parameter.
    pub fn table(&mut self) -> Array {
        if !self.tables.is_empty() && !self.one_in(4) {
            return self.pick(&self.tables.clone());
        }
        let scalar = self.stored_scalar();
        let len = self.pick(&[3, 4, 8, 9, 16, 16, 25, 32, 61, 64, 128, 256, 256]);
        let space = self.pick(&["constant", "constant", "global const"]);
        let name = if space == "constant" && self.one_in(2) {
            let name = self.name("table");
            let entries: Vec<_> = (0..len).map(|_| self.rng.i8(..).to_string()).collect();
            let entries = entries.join(", ");
            self.definitions +=
                &optional(&format!("constant {scalar} {name}[] = {{{entries}}};\n"));
            name
        } else {
            let data = Argument::Buffer(scalar.data(len, &mut self.rng));
            self.parameter("table", format!("{space} {scalar} *"), data)
        };
        self.tables.push_mut(Array { name, space, ty: scalar.times(1), len }).clone()
    }

    pub fn look_up(&mut self) -> Typed {
        let table = self.table();
        let index = if self.one_in(3) { Writer::below } else { Writer::data_below };
        self.read_array(&table, index)
    }

    /// One element, or now and then a word of narrow ones. `index` picks one of so many places.
    pub fn read_array(&mut self, array: &Array, index: fn(&mut Writer, usize) -> String) -> Typed {
        let Array { name, space, ty, len } = array;
        let is_narrow = ty.lanes == 1 && ty.bytes() < 4;
        if self.config.unaligned && is_narrow && *len >= 4 && self.one_in(4) {
            let index = index(self, len - 4 / ty.bytes() + 1);
            return Type::UINT.of(format!("(*({space} uint *)({name} + {index}))"));
        }
        ty.of(format!("{name}[{}]", index(self, *len)))
    }
}
