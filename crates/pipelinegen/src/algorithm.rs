//! Random algorithms: stencils, resamplings, look-ups, reductions, scans and histograms, with
//! hashes and other arithmetic that overflows in their values, coordinates and conditions.

use fastrand::Rng;
use manylane_pipeline::*;

const TYPES: [Type; 6] = [Type::U8, Type::U16, Type::I16, Type::U32, Type::I32, Type::F32];

struct Generator<'a> {
    rng: &'a mut Rng,
    args: Vec<Var>,
    /// All that can be called, the extended input first.
    funcs: Vec<Func>,
    /// A small one.
    param: Param,
    /// One that may be anything.
    wild: Param,
    /// Whether this pipeline has arithmetic that overflows.
    overflows: bool,
}

/// The functions of a pipeline, producers first.
pub fn random(rng: &mut Rng) -> Vec<Func> {
    let stages = |generator: &mut Generator, count| {
        for at in 0..count {
            let func = generator.func(&format!("f{at}"), at + 1 == count)?;
            generator.funcs.push(func);
        }
        Ok(())
    };
    generate(rng, stages)
}

/// The extended input, some functions that read only that, and an output that reads them all.
pub fn siblings(rng: &mut Rng) -> Vec<Func> {
    generate(rng, |generator, count| {
        let site = generator.args[..].into_exprs();
        let mut siblings = Vec::new();
        let mut total = Expr::from(0);
        for at in 0..count.clamp(2, 3) {
            siblings.push(generator.func(&format!("f{at}"), false)?);
            let input = std::mem::replace(&mut generator.funcs, siblings[at..].to_vec());
            total = total * 3 + generator.value(&site, Type::I32);
            generator.funcs = input;
        }
        generator.funcs.extend(siblings);
        generator.funcs.push(Func::define("total", site, total)?);
        Ok(())
    })
}

/// `add_stages` is given a random number of stages.
fn generate(
    rng: &mut Rng,
    add_stages: impl FnOnce(&mut Generator, usize) -> Result<()>,
) -> Vec<Func> {
    let args = vars(["x", "y", "c"])[..rng.choice([1, 2, 2, 2, 2, 3]).unwrap_or(2)].to_vec();
    let input = ImageParam::new(TYPES[rng.usize(..TYPES.len())], args.len(), "input");
    let boundary = match rng.u8(..8) {
        0 => Boundary::RepeatImage,
        1 => Boundary::MirrorImage,
        2 => Boundary::MirrorInterior,
        3 | 4 => Boundary::Constant(vec![3.into()]),
        _ => Boundary::RepeatEdge,
    };
    let param = Param::new(Type::I32, "p");
    param.set(rng.i32(0..4)).expect("the types agree");
    let funcs = vec![boundary.around(&input).expect("any image has a boundary")];
    let wild = Param::new(Type::I32, "wild");
    wild.set(extreme(rng)).expect("the types agree");
    let stages = rng.usize(1..5);
    let overflows = rng.bool();
    let mut generator = Generator { rng, args, funcs, param, wild, overflows };
    add_stages(&mut generator, stages).expect("generated definitions are valid");
    generator.funcs
}

/// A number that is likely to lie at some limit.
fn extreme(rng: &mut Rng) -> i32 {
    let nudge = rng.i32(-3..4);
    match rng.u8(..6) {
        0 => nudge,
        1 => i32::MIN.wrapping_add(nudge),
        2 => rng.i32(..),
        3 => rng.i32(..) >> rng.u8(..16),
        _ => (rng.choice([-1, 1]).unwrap_or(1) << rng.u8(12..31)) + nudge,
    }
}

/// Converts without leaving the values that stay defined: a float never overflows an integer.
fn convert(value: Expr, ty: Type) -> Expr {
    match ty {
        _ if value.ty().is_float() => saturating_cast(ty, clamp(value, -300.0, 300.0)),
        Type::F32 => value.cast(Type::I8).cast(ty) * 0.37,
        _ => value.cast(ty),
    }
}

impl Generator<'_> {
    /// True one time in `odds`, if this pipeline has arithmetic that overflows.
    fn dares(&mut self, odds: u8) -> bool {
        self.overflows && self.rng.u8(..odds) == 0
    }

    /// An `int32` that is made from `value`, and may well wrap.
    fn overflowing(&mut self, value: Expr) -> Expr {
        let value = if self.rng.u8(..3) == 0 { self.overflowing(value) } else { value };
        let large =
            if self.rng.bool() { (&self.wild).into() } else { Expr::from(extreme(self.rng)) };
        match self.rng.u8(..16) {
            0..3 => value * large,
            3 | 4 => value + large,
            5 => large - value,
            6 => (&value * 73856093) ^ (value + large),
            7 => value << self.rng.i32(20..31),
            8 => &value * &value * large,
            9 => (value + large) / self.rng.i32(-2..9),
            10 => value / large,
            11 => min(value / self.rng.i32(1..70000), large),
            12 => max(value, large) + self.rng.i32(-2..3),
            13 => cast::<i32>(abs(value * large)),
            14 => cast::<i32>((cast::<i64>(value) * large * (1 << 30)) >> self.rng.i32(0..40)),
            _ => value % large + self.rng.i32(-2..3),
        }
    }

    /// A coordinate with small bounds, that is made from arithmetic that may wrap.
    fn confined(&mut self, value: Expr) -> Expr {
        let wrapped = self.overflowing(value.clone());
        match self.rng.u8(..8) {
            0 => wrapped % 5,
            1 => wrapped & 7,
            2 => wrapped >> 29,
            3 => clamp(value, -2, 9) + select(lt(wrapped, 0), 0, 2),
            _ => clamp(wrapped, self.rng.i32(-3..1), self.rng.i32(1..10)),
        }
    }

    fn coordinate(&mut self, var: Expr) -> Expr {
        if self.dares(8) {
            return self.confined(var);
        }
        let offset = self.rng.i32(-2..3);
        match self.rng.u8(..24) {
            0 => var * 2 + offset,
            1 | 2 => (var + offset) / 2,
            3 => offset - var,
            4 => var + &self.param,
            5 => clamp(var, offset, 7),
            6 => var % 3,
            7 => cast::<i32>(floor(cast::<f32>(var) * 0.7)),
            8..14 => var,
            _ => var + offset,
        }
    }

    fn read(&mut self, site: &[Expr], ty: Type) -> Expr {
        let latest = self.funcs.len() - 1;
        let func = self.funcs
            [if self.rng.u8(..4) > 0 { latest } else { self.rng.usize(..=latest) }]
        .clone();
        let mut at: Vec<Expr> = site.iter().map(|var| self.coordinate(var.clone())).collect();
        match self.rng.u8(..20) {
            0 => at.reverse(),
            1 => at[0] = clamp(self.read(site, Type::I32), -2, 5),
            2 | 3 if self.overflows => {
                let data = self.read(site, Type::I32);
                at[0] = self.confined(data);
            }
            _ => {}
        }
        let mut values = func.tuple_at(at).expect("all have the same dimensions");
        convert(values.swap_remove(self.rng.usize(..values.len())), ty)
    }

    fn value(&mut self, site: &[Expr], ty: Type) -> Expr {
        let mut value = self.read(site, ty);
        for _ in 0..self.rng.u8(..3) {
            let other = self.read(site, ty);
            let var = site[self.rng.usize(..site.len())].clone();
            value = match self.rng.u8(..12) {
                _ if self.dares(5) => value + other + convert(self.overflowing(var) % 251, ty),
                0 => min(value, other),
                1 => value * other + 1,
                2 => select(lt(&value, &other), other - &value, value),
                3 => select(eq(var % 2, 0), value, other),
                4 => value - var.cast(Type::I8).cast(ty),
                5 if !ty.is_float() => value / (other % 5) + 2,
                6 if !ty.is_float() => saturating_add(value, other),
                7 if !ty.is_float() => absd(value, other).cast(ty),
                8 => value / 3 + other,
                9 if ty == Type::U8 => {
                    value ^ convert(100.0 / (cast::<f32>(self.funcs[0].at(site)) + 2.5), ty)
                }
                _ => value + other,
            };
        }
        value
    }

    fn domain(&mut self) -> Result<RDom> {
        let range = |_| {
            (
                self.rng.i32(-1..2),
                if self.rng.u8(..5) == 0 {
                    Expr::from(&self.param)
                } else {
                    self.rng.i32(1..6).into()
                },
            )
        };
        let mut ranges: Vec<(i32, Expr)> = (0..2).map(range).collect();
        ranges.truncate(self.rng.usize(1..3));
        let domain = RDom::new(ranges)?;
        let first = domain.x();
        let last = domain.vars().remove(domain.dimensions() - 1);
        match self.rng.u8(..8) {
            _ if self.dares(4) => {
                let sides = [first, last].map(|axis| self.overflowing(axis.into()));
                domain.where_(le(
                    &sides[0],
                    if self.rng.bool() { sides[1].clone() } else { (&self.wild).into() },
                ))
            }
            0 => domain.where_(le(&first + &last, 3)),
            1 => domain.where_(ne(first % 2, 0)),
            _ => Ok(&domain),
        }?;
        Ok(domain)
    }

    fn func(&mut self, name: &str, is_output: bool) -> Result<Func> {
        let ty = TYPES[self.rng.usize(..TYPES.len())];
        let site = self.args[..].into_exprs();
        let domain = self.domain()?;
        let kind = self.rng.u8(..14);
        let axes = domain.vars().into_exprs();
        let window: Vec<Expr> = site
            .iter()
            .enumerate()
            .map(|(at, var)| axes.get(at).map_or(var.clone(), |r| var + r))
            .collect();
        let values = match kind {
            0 => vec![self.value(&site, ty), self.value(&site, Type::U8)],
            9 => vec![self.value(&site, ty), self.value(&site, Type::F32)],
            1 => {
                vec![sum(self.value(&window, ty) + axes[0].clone().cast(ty)) + self.read(&site, ty)]
            }
            2 => argmax(self.value(&window, ty) + axes[0].clone().cast(ty))?,
            _ => vec![self.value(&site, ty)],
        };
        let func = Func::define(name, site.clone(), values)?;
        // A site with one coordinate taken from the domain.
        let mut moving = site.clone();
        let dimension = self.rng.usize(..site.len());
        moving[dimension] = axes[0].clone();
        match kind {
            9 if ty != Type::F32 => {
                let old = func.tuple_at(site.clone())?;
                let new = self.value(&window, Type::F32);
                let wins = lt(&new, &old[1]);
                let values =
                    [select(&wins, axes[0].clone().cast(ty), &old[0]), select(wins, new, &old[1])];
                func.set(site, values)?
            }
            3 | 4 => func.add(site, self.value(&window, ty))?,
            5 => func.set(site.clone(), func.at(site.clone()) * 3 + self.value(&window, ty))?,
            6 if !is_output => {
                let mut before = moving.clone();
                before[dimension] = &axes[0] - 1;
                func.set(moving.clone(), func.at(before) + self.value(&moving, ty))?
            }
            7 if !is_output => {
                let mut bin = moving.clone();
                let data = self.read(&moving, Type::I32);
                bin[dimension] = match self.overflows {
                    true if self.rng.bool() => self.confined(axes[0].clone()),
                    true => self.confined(data),
                    false => clamp(data, 0, 6),
                };
                func.add(bin, Expr::from(1).cast(ty))?
            }
            8 if !is_output => func.set(moving.clone(), self.value(&moving, ty))?,
            10 if !is_output => {
                let mut coarse = moving.clone();
                coarse[dimension] = &axes[0] / 2;
                func.set(coarse.clone(), func.at(coarse) * 3 + self.value(&moving, ty))?
            }
            _ => &func,
        };
        Ok(func)
    }
}
