//! Histograms and totals, by atomic operations whose order does not matter.

use manylane_interp::Argument;

use crate::draft::optional;
use crate::types::{Scalar, Type};
use crate::writer::{Writer, expand};

#[derive(Clone)]
pub(crate) struct Histogram {
    name: String,
    bins: usize,
    scalar: Scalar,
    /// How `$v` is counted in bin `$i` of `$h`.
    update: &'static str,
}

const UPDATES: [(Scalar, &str); 11] = [
    (Scalar::Uint, "atomic_inc(&$h[$i])"),
    (Scalar::Int, "atomic_add(&$h[$i], 1)"),
    (Scalar::Int, "atomic_add($h + $i, $v)"),
    (Scalar::Uint, "atomic_sub($h + $i, $v)"),
    (Scalar::Int, "atomic_max(&$h[$i], $v)"),
    (Scalar::Uint, "atomic_min(&$h[$i], $v)"),
    (Scalar::Uint, "atomic_or(&$h[$i], 1u << $v)"),
    (Scalar::Int, "atomic_xor(&$h[$i], $v)"),
    (Scalar::Long, "atom_add(&$h[$i], (long)$v << 8)"),
    // Four counters to a word.
    (Scalar::Uint, "atomic_add(&$h[$i], 1u << 8 * ($v & 3))"),
    // Small whole numbers, whose sum is exact in any order.
    (Scalar::Float, "add_float(&$h[$i], $v & 7)"),
];

const ADD_FLOAT: &str = "void add_float(volatile global float *sum, float more) {
uint seen = as_uint(*sum), expected;
do {
expected = seen;
seen = atomic_cmpxchg((volatile global uint *)sum, expected, as_uint(as_float(expected) + more));
} while (seen != expected);
}
";

impl Writer {
    fn new_histogram(&mut self, scalar: Scalar, update: &'static str) -> Histogram {
        let bins = self.pick(&[1, 1, 2, 7, 16, 50, 256]);
        let data = if scalar.is_float() {
            self.definitions += &optional(ADD_FLOAT);
            vec![0; bins * scalar.bytes()]
        } else {
            scalar.data(bins, &mut self.rng)
        };
        let name = self.parameter("bins", format!("global {scalar} *"), Argument::Buffer(data));
        Histogram { name, bins, scalar, update }
    }

    fn count_in(&mut self, histogram: &Histogram) -> String {
        let call = expand(histogram.update, |letter| match letter {
            'h' => histogram.name.clone(),
            'i' if self.one_in(3) => self.below(histogram.bins),
            'i' => self.data_below(histogram.bins),
            _ => self.value(Type::INT, 1),
        });
        format!("{call};\n")
    }

    /// Counts something in the kernel's histogram in global memory.
    pub fn count(&mut self) -> String {
        let histogram = self.histogram.clone().unwrap_or_else(|| {
            let (scalar, update) = self.pick(&UPDATES);
            self.new_histogram(scalar, update)
        });
        self.histogram = Some(histogram.clone());
        self.count_in(&histogram)
    }

    /// Counts in local memory, and adds the group's bins to global ones.
    pub fn count_in_group(&mut self) -> String {
        let (scalar, update) = self.pick(&UPDATES[..UPDATES.len() - 3]);
        let global = self.new_histogram(scalar, update);
        let Histogram { bins, scalar, .. } = global;
        let name = self.local_array(scalar.times(1), bins).name;
        let local = Histogram { name: name.clone(), ..global };
        let count = |w: &mut Writer| optional(&w.count_in(&local));
        let counting = match self.rng.u8(..3) {
            0 => count(self),
            1 => self.guarded(count),
            _ => self.any_loop(count),
        };
        let each = format!("for (int bin = lid; bin < {bins}; bin += LN)");
        let skip = self.pick(&[String::new(), format!("if ({name}[bin]) ")]);
        format!(
            "{each} {name}[bin] = 0;\nbarrier(CLK_LOCAL_MEM_FENCE);\n\
             {counting}barrier(CLK_LOCAL_MEM_FENCE);\n\
             {each} {skip}atomic_add(&{}[bin], {name}[bin]);\n",
            global.name
        )
    }
}
