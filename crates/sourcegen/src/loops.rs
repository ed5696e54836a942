//! Loops: over windows, along lines, through pointers, and until the data says to stop.

use manylane_interp::Argument;

use crate::draft::{optional, reducible};
use crate::grid::{EXTENTS, MOST_RADIUS};
use crate::indices::{Bounded, Position};
use crate::planes::{Layout, Plane};
use crate::types::{Scalar, Type, Typed};
use crate::writer::{Writer, expand};

impl Writer {
    pub fn any_loop(&mut self, body: impl FnOnce(&mut Writer) -> String) -> String {
        let body = |w: &mut Writer| {
            w.scope.may_jump = true;
            body(w)
        };
        let spare = self.spare_trips();
        self.nested(|w| match w.rng.u8(..12) {
            0..4 if spare >= 3 => w.window(MOST_RADIUS, body),
            4 | 5 => w.along_line(body),
            6 | 7 => w.through_pointer(body),
            8 => w.until_done(body),
            9 => w.varying_trips(body),
            _ => {
                let trips = w.pick(&[2, 3, 4, 7, 8, 16, 19]).min(spare);
                w.counted(trips, |w, _| body(w))
            }
        })
    }

    /// Notes the counter of a loop that starts here.
    fn enter(&mut self, counter: Bounded, trips: usize) {
        self.scope.runs *= trips.max(1);
        self.scope.numbers.push(counter);
    }

    /// Runs `body` once for each value of a counter below `trips`.
    pub fn counted(
        &mut self,
        trips: usize,
        body: impl FnOnce(&mut Writer, &str) -> String,
    ) -> String {
        let i = self.name("i");
        let head = match self.rng.u8(..8) {
            0 => format!("for (int {i} = {trips} - 1; {i} >= 0; {i}--)"),
            1 => format!("for (int {i} = 0; {i} != {trips}; ++{i})"),
            2 => format!("#pragma unroll\nfor (int {i} = 0; {i} < {trips}; {i}++)"),
            _ => format!("for (int {i} = 0; {i} < {trips}; {i}++)"),
        };
        self.nested(|w| {
            w.scope.may_jump = false;
            w.enter(Bounded::below(&i, trips), trips);
            format!("{head} {{\n{}}}\n", body(w, &i))
        })
    }

    /// A stencil, along some axes. Its edges are left to the loads, or are dealt with in one of
    /// the usual ways: by skipping points, by shortening the loop, or by doing only the interior.
    pub fn window(&mut self, reach: i64, body: impl FnOnce(&mut Writer) -> String) -> String {
        let radius = match self.rng.u8(..4) {
            0 if reach >= MOST_RADIUS => Bounded::new("radius", 0, MOST_RADIUS),
            1 => Bounded::constant(reach),
            _ => Bounded::constant(1),
        };
        let r = &radius.text;
        let trips = 2 * radius.high as usize + 1;
        let only = self.rng.usize(self.grid.axes());
        let fits = trips.pow(self.grid.axes().len() as u32) <= self.spare_trips();
        let axes = if fits && !self.one_in(3) { self.grid.axes() } else { only..only + 1 };
        let usual_edge = self.rng.u8(..6);
        let mut interior = Vec::new();
        let mut heads = Vec::new();
        for axis in axes.rev() {
            let d = self.name("d");
            let counter = Bounded::new(&d, -radius.high, radius.high);
            let centre = self.scope.position[axis].signed.clone();
            let position = self.scope.position[axis].moved(&counter);
            let extent = EXTENTS[axis];
            self.enter(counter, trips);
            self.scope.position[axis] = position.clone();
            let mut head = format!("for (int {d} = -{r}; {d} <= {r}; {d}++) {{\n");
            match if self.one_in(4) { self.rng.u8(..6) } else { usual_edge } {
                0 => head += &format!("if (!({})) continue;\n", self.assume_inside(axis, position)),
                1 => {
                    let end = format!("min({r}, {extent} - 1 - {centre})");
                    head =
                        format!("for (int {d} = max(-{r}, -{centre}); {d} <= {end}; {d}++) {{\n");
                    self.scope.inside[axis].push(position.plain);
                }
                2 => {
                    interior.push(format!("{centre} >= {r} && {centre} + {r} < {extent}"));
                    self.scope.inside[axis].push(position.plain);
                }
                _ => {}
            }
            heads.push(head);
        }
        let loops = heads.concat() + &body(self) + &"}\n".repeat(heads.len());
        if interior.is_empty() {
            loops
        } else {
            format!("if ({}) {{\n{loops}}}\n", interior.join(" && "))
        }
    }

    /// Along a row or a column, as in a product of matrices. The counter may serve other axes too.
    fn along_line(&mut self, body: impl FnOnce(&mut Writer) -> String) -> String {
        let k = self.name("k");
        let axis = self.rng.usize(self.grid.axes());
        let extent = self.grid.extent[axis];
        let start = if self.one_in(3) { self.pick(&["x", "x % 4", "radius"]) } else { "0" };
        let step = extent.div_ceil(self.spare_trips()).max(self.pick(&[1, 1, 1, 2, 8]));
        self.enter(Bounded::below(&k, extent), extent.div_ceil(step));
        self.scope.position[axis] = Position::at(&k, false);
        for other in self.grid.axes().filter(|&other| self.grid.extent[other] >= extent) {
            self.scope.inside[other].push(k.clone());
        }
        let end = EXTENTS[axis];
        format!("for (int {k} = {start}; {k} < {end}; {k} += {step}) {{\n{}}}\n", body(self))
    }

    /// Each work-item takes its own number of trips.
    fn varying_trips(&mut self, body: impl FnOnce(&mut Writer) -> String) -> String {
        let i = self.name("i");
        let most = self.pick(&[3, 8, 16]).min(self.spare_trips());
        let bound = if self.one_in(2) { self.below(most + 1) } else { self.data_below(most + 1) };
        let head = match self.rng.u8(..4) {
            0 => format!("int {i} = {bound}; {i} < {most}; {i}++"),
            1 => format!("int {i} = {bound}; {i} > 0; {i} >>= 1"),
            2 => format!("int {i} = {bound}; {i}-- > 0;"),
            _ => format!("int {i} = 0, end = {bound}; {i} < end; {i}++"),
        };
        self.enter(Bounded::below(&i, most + 1), most);
        format!("for ({head}) {{\n{}}}\n", body(self))
    }

    /// A search or an iteration, whose number of trips is used afterwards.
    fn until_done(&mut self, body: impl FnOnce(&mut Writer) -> String) -> String {
        let n = self.name("n");
        let most = self.pick(&[4, 10, 20]).min(self.spare_trips());
        let after = optional(&self.absorb(Type::INT.of(&n)));
        if most >= 8 && self.one_in(3) {
            let table = self.table();
            let key = self.leaf(table.ty);
            self.enter(Bounded::below(&n, table.len + 1), 9);
            return format!(
                "int {n} = 0;\nfor (int end = {}; {n} < end;) {{\nint middle = ({n} + end) / 2;\n\
                 if ({}[middle] < {key}) {n} = middle + 1; else end = middle;\n{}}}\n{after}",
                table.len,
                table.name,
                body(self)
            );
        }
        self.enter(Bounded::below(&n, most + 1), most);
        let condition = self.condition();
        let body = body(self);
        match self.one_in(2) {
            true => format!(
                "int {n} = 0;\ndo {{\n{body}}} while (++{n} < {most} && {condition});\n{after}"
            ),
            false => format!(
                "int {n} = 0;\nwhile ({n} < {most} && {condition}) {{\n{n}++;\n{body}}}\n{after}"
            ),
        }
    }

    /// Steps a pointer through an input. It, or its limit, may go gigabytes past the end.
    fn through_pointer(&mut self, body: impl FnOnce(&mut Writer) -> String) -> String {
        let Plane { name, scalar, len, layout, channels, .. } = self.input();
        let point = self.point();
        let first = format!("{name} + {} * {channels}", self.point_index(layout, &point));
        let p = self.name("p");
        let most = self.pick(&[2, 5, 12]).min(self.spare_trips());
        let pattern = self.pick(&[
            "*$p = $f, *end = $p + $m; $p < end && $p < $b + $l; $p++",
            "*$p = $f, *end = $p + min($m, (int)($b + $l - $p)); $p != end; ++$p",
            "*$p = $f; $p < $b + $l; $p += $s",
            "*$p = $f; $p >= $b; $p -= $s",
            "*$p = $f; $p - $b < $l; $p += $s",
            "*$p = $f; $p < $b + $l; $p += (size_t)(radius + 1) << 30",
            "*$p = $f, *start = $p; $p < $b + (INT_MAX - radius) && $p - start < $m && $p - $b < $l; $p++",
        ]);
        let head = expand(pattern, |letter| match letter {
            'p' => p.clone(),
            'f' => first.clone(),
            'b' => name.clone(),
            'l' => len.to_string(),
            'm' => most.to_string(),
            _ => len.div_ceil(most).to_string(),
        });
        self.scope.runs *= most;
        self.scope.readable.push(Type::INT.of(format!("(int)({p} - {name})")));
        self.scope.readable.push(scalar.times(1).of(format!("(*{p})")));
        format!("for (global const {scalar} {head}) {{\n{}}}\n", body(self))
    }

    /// Updates an array that is longer than the launch. Each work-item takes a run of it, or
    /// strides through it.
    pub fn shared_out_array(&mut self) -> String {
        let items = self.grid.range.global_size.iter().product::<u64>() as usize;
        let each = self.pick(&[2, 3, 4, 8]).min(self.spare_trips());
        let len = items * each - if self.one_in(3) { 0 } else { self.rng.usize(..items) };
        let [from, to] = [(); 2].map(|()| self.stored_scalar());
        let [read, written] = [from, to].map(|of| Argument::Buffer(of.data(len, &mut self.rng)));
        let input = self.parameter("in", format!("global const {from} *"), read);
        let output = self.result("out", format!("global {to} *"), to, written);
        let end =
            self.parameter("len", "int".into(), Argument::Value((len as i32).to_le_bytes().into()));
        let e = self.name("e");
        let pattern = self.pick(&[
            "int $e = $i; $e < $n; $e += $s",
            "size_t $e = $i; $e < $n; $e += $s",
            "int $e = $i * $k; $e < min((int)$i * $k + $k, $n); $e++",
            "uint $e = $i * $k, k = 0; k < $k && $e < $n; k++, $e++",
            "int $e = $n - 1 - (int)$i; $e >= 0; $e -= $s",
        ]);
        let head = expand(pattern, |letter| match letter {
            'e' => e.clone(),
            'n' => end.clone(),
            'k' => each.to_string(),
            'i' if self.grid.axes().len() == 1 => {
                "(get_global_id(0) - get_global_offset(0))".into()
            }
            'i' => "get_global_linear_id()".into(),
            _ => "get_global_size(0) * get_global_size(1) * get_global_size(2)".into(),
        });
        let body = self.nested(|w| {
            w.scope.runs *= each;
            let near = w.pick(&["max((int)$e - 1, 0)", "min((int)$e + 2, $n - 1)", "$e / 2"]);
            let near = expand(near, |letter| if letter == 'e' { &e } else { &end }.clone());
            for index in [&near, &e] {
                w.scope.readable.push(from.times(1).of(format!("{input}[{index}]")));
            }
            let store = w.update(&to.times(1).of(format!("{output}[{e}]")), 1);
            optional(&store) + &optional(&w.update_variable())
        });
        format!("for ({head}) {{\n{body}}}\n")
    }

    /// Sums bytes or shorts, their products or their differences, in a wider type.
    pub fn sum_of_narrow_values(&mut self) -> String {
        use Scalar::*;
        let narrow = [(); 2].map(|()| self.pick(&[Uchar, Uchar, Uchar, Char, Short, Ushort]));
        let narrow = if self.one_in(4) { narrow } else { [narrow[0]; 2] };
        let wide = self.pick(&[Int, Int, Uint, Uint, Ushort, Ulong]);
        let term = self.pick(&[
            "$a",
            "$a",
            "$a * $b",
            "$a * $a",
            "abs($a - $b)",
            "abs_diff((int)$a, (int)$b)",
            "($a - $b) * ($a - $b)",
            "(($a & 15) - 8) * $b",
            "($a - bias) * ($b + 3)",
            "$a * 77 >> 4",
            "$a > $b",
        ]);
        let sum = self.name("sum");
        let run = self.pick(&[1, 1, 3, 4, 8, 9, 16, 32, 64]).min(self.spare_trips());
        let planes = narrow.map(|scalar| self.new_input(scalar, run, Layout::Rows));
        let add = |w: &mut Writer, channel: &str| {
            let term = expand(term, |letter| {
                let point = if letter == 'b' && w.one_in(3) {
                    vec!["0".into(); w.grid.axes().len()]
                } else {
                    w.point()
                };
                let Typed { text, .. } =
                    w.load_channel(&planes[usize::from(letter == 'b')], &point, channel);
                reducible(&text, "1")
            });
            format!("{sum} += {term};\n")
        };
        let summing =
            if run == 1 { self.any_loop(|w| add(w, "0")) } else { self.counted(run, add) };
        format!("{wide} {sum} = 0;\n{summing}{}", self.absorb(wide.times(1).of(&sum)))
    }
}
