//! What the work-items of a group do together. All of them reach each of these steps.

use std::array::from_fn;

use manylane_interp::Argument;

use crate::draft::optional;
use crate::grid::{COORDINATES, LOCAL_IDS, LOCAL_SIZES};
use crate::indices::{Bounded, Position};
use crate::types::{Scalar, Type, Typed};
use crate::writer::{Array, Writer, expand};

const BARRIER: &str = "barrier(CLK_LOCAL_MEM_FENCE);\n";

/// The most bytes in one local array, so that a kernel's few fit any GPU.
const MOST_LOCAL_BYTES: usize = 8 << 10;

/// A group's part of the domain in local memory, with a halo around it.
#[derive(Clone)]
pub(crate) struct Tile {
    array: Array,
    halo: [usize; 3],
    size: [usize; 3],
    /// The elements from one row to the next.
    pitch: usize,
}

impl Tile {
    fn element(&self, cell: &[String]) -> String {
        let strides = [1, self.pitch, self.pitch * self.size[1]];
        let terms = cell.iter().zip(strides).rev().map(|(at, stride)| match stride {
            1 => at.clone(),
            _ => format!("{at} * {stride}"),
        });
        format!("{}[{}]", self.array.name, terms.collect::<Vec<_>>().join(" + "))
    }
}

/// Ways to combine `$t[..LN]` in place, where `$c(a, b)` combines two elements of type `$T`, and
/// `$B` is a barrier: trees, a scan, and steps of diffusion.
const NETWORKS: [&str; 5] = [
    "for (int n = LN; n > 1; n = (n + 1) / 2) {
if (lid < n / 2) $t[lid] = $c($t[lid], $t[lid + (n + 1) / 2]);
$B}
",
    "for (int s = 1; s < LN; s <<= 1) {
if ((lid & (2 * s - 1)) == 0 && lid + s < LN) $t[lid] = $c($t[lid], $t[lid + s]);
$B}
",
    "for (int s = 1; s < LN; s += s) {
$T before = lid >= s ? $t[lid - s] : ($T)0;
$B$t[lid] = $c($t[lid], before);
$B}
",
    "for (int step = 0; step <= radius; step++) {
$T mixed = $c($t[max(lid - 1, 0)], $t[min(lid + 1, LN - 1)]);
$B$t[lid] = mixed;
$B}
",
    "if (lid == 0) for (int a = 1; a < LN; a++) $t[a] = $c($t[a - 1], $t[a]);
$B",
];

/// The same for groups of a power of two: a tree, a scan up and down a tree, a butterfly and a
/// bitonic sort.
const BINARY_NETWORKS: [&str; 4] = [
    "for (uint s = LN / 2; s > 0; s /= 2) {
if (lid < s) $t[lid] = $c($t[lid], $t[lid + s]);
$B}
",
    "for (int s = 1; s < LN; s *= 2) {
int at = (lid + 1) * 2 * s - 1;
if (at < LN) $t[at] = $c($t[at], $t[at - s]);
$B}
for (int s = LN / 4; s > 0; s /= 2) {
int at = (lid + 1) * 2 * s - 1;
if (at + s < LN) $t[at + s] = $c($t[at + s], $t[at]);
$B}
",
    "for (int s = 1; s < LN; s *= 2) {
$T other = $t[lid ^ s];
$B$t[lid] = lid & s ? ($T)(other - $t[lid]) : $c($t[lid], other);
$B}
",
    "for (int run = 2; run <= min(LN, 16); run *= 2) for (int s = run / 2; s > 0; s /= 2) {
int partner = lid ^ s;
if (partner > lid) {
$T a = $t[lid], b = $t[partner];
$t[lid & run ? partner : lid] = a < b ? a : b;
$t[lid & run ? lid : partner] = a < b ? b : a;
}
$B}
",
];

impl Writer {
    pub fn group_step(&mut self) -> String {
        optional(&match self.rng.u8(..16) {
            0..7 => self.with_tile(),
            7..10 => self.network(),
            10 => self.count_in_group(),
            11 => self.with_local_table(),
            12 => self.collective(),
            13 if !self.scope.is_in_helper => self.call(Writer::group_step),
            _ => self.repeated_group_step(),
        })
    }

    fn repeated_group_step(&mut self) -> String {
        if self.spare_trips() < 12 {
            return self.with_tile();
        }
        let round = self.name("round");
        let end = self.pick(&["2", "3", "radius + 1", "(int)get_group_id(0) % 3 + 1"]);
        let step = self.nested(|w| {
            w.scope.runs *= 3;
            w.scope.numbers.push(Bounded::below(&round, 3));
            w.scope.position[0] =
                w.scope.position[0].moved(&Bounded::below(&format!("{round} * LW"), 3));
            w.group_step()
        });
        format!("for (int {round} = 0; {round} < {end}; {round}++) {{\n{step}{BARRIER}}}\n")
    }

    pub fn local_array(&mut self, mut ty: Type, len: usize) -> Array {
        if ty.bytes() * len > MOST_LOCAL_BYTES {
            ty.lanes = 1;
        }
        let name = if self.scope.is_in_helper || self.one_in(4) {
            self.parameter("shared", format!("local {ty} *"), Argument::Local(ty.bytes() * len))
        } else {
            let name = self.name("shared");
            self.local_declarations += &optional(&format!("local {ty} {name}[{len}];\n"));
            name
        };
        Array { name, space: "local", ty, len }
    }

    /// A value for local memory: most often a plain load, with or without a test of its place.
    fn stage(&mut self, place: &str, ty: Type) -> String {
        let assign = |w: &mut Writer| {
            let depth = w.pick(&[0, 0, 1]);
            format!("{place} = {};\n", w.value(ty, depth))
        };
        match self.rng.u8(..4) {
            0 => format!("{place} = ({ty})0;\n{}", optional(&self.guarded(assign))),
            1 => format!("{}else {place} = ({ty})0;\n", self.guarded(assign)),
            _ => assign(self),
        }
    }

    fn with_tile(&mut self) -> String {
        let local = self.grid.local_size();
        let axes = self.grid.axes();
        let reach = self.pick(&[0, 1, 1, 2]).min(4 - axes.len());
        let halo = from_fn(|axis| if axes.contains(&axis) && !self.one_in(5) { reach } else { 0 });
        let size: [usize; 3] = from_fn(|axis| local[axis] + 2 * halo[axis]);
        let pitch = size[0] + usize::from(self.one_in(4));
        let ty = self.stored_type();
        let array = self.local_array(ty, pitch * size[1] * size[2]);
        let tile = Tile { array, halo, size, pitch };
        let fill = self.nested(|w| w.fill_tile(&tile));
        let uses = self.nested(|w| {
            w.scope.tiles.push(tile);
            match w.rng.u8(..4) {
                0 | 1 if reach > 0 => w.window(reach as i64, |w| w.statements(0)),
                2 => {
                    let trips = w.pick(&local[axes]).min(w.spare_trips());
                    w.counted(trips, |w, _| w.statements(0))
                }
                _ => optional(&w.update_variable()) + &w.statement(1),
            }
        });
        format!("{fill}{BARRIER}{uses}")
    }

    fn fill_tile(&mut self, tile: &Tile) -> String {
        let Tile { halo, size, .. } = *tile;
        let axes = self.grid.axes();
        let mut cell: Vec<String> = LOCAL_IDS[axes.clone()].iter().map(|&id| id.into()).collect();
        let mut heads = Vec::new();
        if halo != [0; 3] && self.one_in(2) {
            let c = self.name("c");
            heads.push(format!(
                "for (int {c} = lid; {c} < {}; {c} += LN)",
                size.iter().product::<usize>()
            ));
            for axis in axes.clone() {
                let inner: usize = size[..axis].iter().product();
                let wrap =
                    if axis + 1 < axes.end { format!(" % {}", size[axis]) } else { String::new() };
                cell[axis] = format!("({c} / {inner}{wrap})");
            }
        } else {
            for axis in axes.clone().rev().filter(|&axis| halo[axis] > 0) {
                let c = self.name("c");
                let step = LOCAL_SIZES[axis];
                heads.push(format!(
                    "for (int {c} = {}; {c} < {}; {c} += {step})",
                    cell[axis], size[axis]
                ));
                cell[axis] = c;
            }
        }
        for axis in axes.filter(|&axis| cell[axis] != LOCAL_IDS[axis]) {
            let corner = format!("{} - {} - {}", COORDINATES[axis], LOCAL_IDS[axis], halo[axis]);
            self.scope.position[axis] = Position::at(&format!("({corner} + {})", cell[axis]), true);
            self.scope.inside[axis].clear();
        }
        self.scope.runs *= tile.array.len.div_ceil(self.grid.group_items());
        let body = self.stage(&tile.element(&cell), tile.array.ty);
        format!("{} {{\n{body}}}\n", heads.join(" ")).trim_start().into()
    }

    pub fn read_tile(&mut self, tile: &Tile) -> Typed {
        let numbers = self.scope.numbers.clone();
        let mut counters = numbers.iter().filter(|number| number.low < 0).rev();
        let cell = self.grid.axes().map(|axis| {
            let halo = tile.halo[axis] as i64;
            let offset = match counters.next() {
                _ if self.one_in(4) => return self.below(tile.size[axis]),
                Some(counter) if counter.high <= halo => counter.clone(),
                _ => Bounded::constant(self.rng.i64(-halo..=halo)),
            };
            format!("({} + {halo} + {})", LOCAL_IDS[axis], offset.text)
        });
        tile.array.ty.of(tile.element(&cell.collect::<Vec<_>>()))
    }

    /// Gives each work-item an element, combines them, and reads the outcome.
    fn network(&mut self) -> String {
        let ty = self.computed_type();
        let array = self.local_array(ty, self.grid.group_items());
        let Array { name, ty, len, .. } = array.clone();
        let fill = self.stage(&format!("{name}[lid]"), ty);
        let is_binary = len.is_power_of_two() && self.one_in(2);
        let network = self.pick(if is_binary { &BINARY_NETWORKS } else { &NETWORKS });
        let combine = self.name("combine");
        let formula = self.pick(&["a + b", "a + b", "a > b ? a : b", "a - b"]);
        self.definitions +=
            &optional(&format!("{ty} {combine}({ty} a, {ty} b) {{ return {formula}; }}\n"));
        let network = expand(network, |letter| match letter {
            't' => name.clone(),
            'T' => ty.to_string(),
            'c' => combine.clone(),
            _ => BARRIER.into(),
        });
        let outcome = ty.of(format!("{name}[{}]", self.pick(&["0", "lid", "lid", "LN - 1"])));
        let only = self.pick(&["", "", "if (lid == 0) "]);
        let read = self.absorb(outcome);
        let more = self.reading(array, 0);
        format!("{fill}{BARRIER}{}{only}{read}{more}", optional(&network))
    }

    fn reading(&mut self, array: Array, depth: u32) -> String {
        self.nested(|w| {
            w.scope.arrays.push(array);
            w.statement(depth)
        })
    }

    /// Copies a table to local memory, and looks things up there.
    fn with_local_table(&mut self) -> String {
        let scalar = self.stored_scalar();
        let len = self.pick(&[9, 16, 64, 100, 256]);
        let data = Argument::Buffer(scalar.data(len, &mut self.rng));
        let table = self.parameter("table", format!("global const {scalar} *"), data);
        let array = self.local_array(scalar.times(1), len);
        let name = &array.name;
        let event = self.name("copied");
        let copy = match self.one_in(2) {
            true => {
                format!("for (int a = lid; a < {len}; a += LN) {name}[a] = {table}[a];\n{BARRIER}")
            }
            false => format!(
                "event_t {event} = async_work_group_copy({name}, {table}, {len}, 0);\n\
                 wait_group_events(1, &{event});\n"
            ),
        };
        let entry = array.ty.of(format!("{name}[{}]", self.data_below(len)));
        copy + &optional(&self.absorb(entry)) + &self.reading(array, 1)
    }

    /// Only of integers, since the order of a sum is the device's choice.
    fn collective(&mut self) -> String {
        let ty = self.pick(&[Scalar::Int, Scalar::Uint, Scalar::Long]).times(1);
        let value = self.value(ty, 1);
        let among = self.pick(&["work_group", "sub_group"]);
        let how = self.pick(&["reduce", "scan_inclusive", "scan_exclusive"]);
        let call = match self.pick(&["add", "add", "min", "max", "broadcast", "any"]) {
            "broadcast" if among == "sub_group" => format!("sub_group_broadcast({value}, 0)"),
            "broadcast" => {
                let last = LOCAL_SIZES[self.grid.axes()].iter().map(|size| format!(", {size} - 1"));
                format!("work_group_broadcast({value}{})", last.collect::<String>())
            }
            "any" => format!("({ty})({among}_any({value} % 16 == 3) != 0)"),
            operation => format!("{among}_{how}_{operation}({value})"),
        };
        self.absorb(ty.of(call))
    }
}
