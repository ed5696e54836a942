//! The state of a kernel that is being written.

use fastrand::Rng;
use manylane_interp::Argument;

use crate::Config;
use crate::atomics::Histogram;
use crate::grid::Grid;
use crate::groups::Tile;
use crate::indices::{Bounded, Position};
use crate::planes::Plane;
use crate::records::Record;
use crate::sample::Parameter;
use crate::types::{Scalar, Type, Typed};

/// The most times that a statement runs, over all work-items. It keeps the interpreter quick.
const MOST_RUNS: usize = 24_000;

/// Elements that may be read at any index below `len`.
#[derive(Clone)]
pub(crate) struct Array {
    pub name: String,
    pub space: &'static str,
    pub ty: Type,
    pub len: usize,
}

/// What may be used, and what is known, at a point in the source.
#[derive(Clone, Default)]
pub(crate) struct Scope {
    pub variables: Vec<Typed>,
    /// Such as `*p` and `record.f1`.
    pub readable: Vec<Typed>,
    pub arrays: Vec<Array>,
    pub tiles: Vec<Tile>,
    pub numbers: Vec<Bounded>,
    /// The point that loads are around: the work-item's own, or one that a loop moves.
    pub position: Vec<Position>,
    /// For each axis, the coordinates that are known to be in the domain.
    pub inside: [Vec<String>; 3],
    /// How often this point is reached at most, over all work-items.
    pub runs: usize,
    /// Whether `break` and `continue` are harmless here.
    pub may_jump: bool,
    pub is_in_helper: bool,
}

/// The few types that one kernel draws on.
pub(crate) struct Palette {
    pub stored: &'static [Scalar],
    pub computed: &'static [Scalar],
    pub lanes: &'static [usize],
}

impl Palette {
    fn new(rng: &mut Rng) -> Palette {
        use Scalar::*;
        let palettes: [(&[Scalar], &[Scalar]); 12] = [
            (&[Uchar], &[Int]),
            (&[Uchar], &[Uchar, Ushort, Uint]),
            (&[Uchar, Float], &[Float, Int]),
            (&[Uchar, Short], &[Short, Int]),
            (&[Char, Uchar], &[Int, Char]),
            (&[Short, Ushort], &[Int, Uint, Short]),
            (&[Float], &[Float]),
            (&[Float, Int], &[Float, Int]),
            (&[Int, Uint], &[Int, Uint]),
            (&[Uint, Ulong, Uchar], &[Uint, Ulong, Long]),
            (&[Double, Float], &[Double, Int]),
            (&[Char, Ushort, Int, Long, Float], &[Uchar, Short, Uint, Long, Float]),
        ];
        let widths: [&[usize]; 6] = [&[1, 4], &[4], &[1, 2], &[1, 3], &[1, 4, 8], &[1, 1, 16]];
        let (stored, computed) = palettes[rng.usize(..palettes.len())];
        Palette { stored, computed, lanes: widths.get(rng.usize(..16)).unwrap_or(&&[1][..]) }
    }
}

pub(crate) struct Writer {
    pub rng: Rng,
    pub config: Config,
    pub grid: Grid,
    pub palette: Palette,
    pub scope: Scope,
    pub parameters: Vec<Parameter>,
    /// What comes before the kernel: types, tables and functions.
    pub definitions: String,
    /// The kernel's variables in local memory.
    pub local_declarations: String,
    pub inputs: Vec<Plane>,
    pub outputs: Vec<Plane>,
    pub tables: Vec<Array>,
    pub histogram: Option<Histogram>,
    pub record: Option<Record>,
    /// How many more operands the kernel should have. After that, it is wound up.
    pub spare_leaves: u32,
    names: usize,
}

impl Writer {
    pub fn new(seed: u64, config: Config) -> Writer {
        let mut rng = Rng::with_seed(seed);
        Writer {
            grid: Grid::new(&mut rng),
            palette: Palette::new(&mut rng),
            spare_leaves: 4 << rng.u32(..4),
            rng,
            config,
            scope: Scope::default(),
            parameters: Vec::new(),
            definitions: String::new(),
            local_declarations: String::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            tables: Vec::new(),
            histogram: None,
            record: None,
            names: 0,
        }
    }

    pub fn one_in(&mut self, chances: u32) -> bool {
        self.rng.u32(..chances) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    /// Most often the last, since that is what an enclosing loop or test has brought.
    pub fn recent<T: Clone>(&mut self, choices: impl IntoIterator<Item = T>) -> Option<T> {
        let choices: Vec<T> = choices.into_iter().collect();
        let last = choices.last()?.clone();
        Some(if self.one_in(2) { last } else { self.pick(&choices) })
    }

    pub fn name(&mut self, stem: &str) -> String {
        self.names += 1;
        format!("{stem}{}", self.names)
    }

    pub fn stored_scalar(&mut self) -> Scalar {
        self.pick(self.palette.stored)
    }

    pub fn stored_type(&mut self) -> Type {
        self.stored_scalar().times(self.pick(self.palette.lanes))
    }

    pub fn computed_type(&mut self) -> Type {
        self.pick(self.palette.computed).times(self.pick(self.palette.lanes))
    }

    /// Adds a parameter to the kernel, and returns its name.
    pub fn parameter(&mut self, stem: &str, ty: String, argument: Argument) -> String {
        let name = self.name(stem);
        self.parameters.push(Parameter { name: name.clone(), ty, argument, written: None });
        name
    }

    /// Adds a parameter for the kernel's results.
    pub fn result(&mut self, stem: &str, ty: String, of: Scalar, argument: Argument) -> String {
        let name = self.name(stem);
        self.parameters.push(Parameter { name: name.clone(), ty, argument, written: Some(of) });
        name
    }

    /// Forgets afterwards what `write` adds to the scope.
    pub fn nested<T>(&mut self, write: impl FnOnce(&mut Writer) -> T) -> T {
        let outer = self.scope.clone();
        let written = write(self);
        self.scope = outer;
        written
    }

    /// The most trips that a loop here may take.
    pub fn spare_trips(&self) -> usize {
        (MOST_RUNS / self.scope.runs).max(1)
    }
}

/// Replaces each `$` and the letter after it by what `meaning` gives, which is asked once a letter.
pub(crate) fn expand(pattern: &str, mut meaning: impl FnMut(char) -> String) -> String {
    let mut known = std::collections::BTreeMap::new();
    let mut pieces = pattern.split('$');
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let letter = piece.chars().next().expect("a letter follows");
        text += known.entry(letter).or_insert_with(|| meaning(letter)).as_str();
        text += &piece[1..];
    }
    text
}
