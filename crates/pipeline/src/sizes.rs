//! The sizes that have been promised for a program's outputs, by which they can be allocated.

use crate::{ArgumentFacts, Error, Expr, Facts, Field, Func, Given, Program, Result, ensure};

impl Facts {
    /// The bits of a number that a call brings, if they are known.
    pub(crate) fn bits_of(&self, given: Given) -> Option<u64> {
        match given {
            Given::Scalar(at) => match self.0.get(at)? {
                &ArgumentFacts::Scalar(bits) => Some(bits),
                _ => None,
            },
            Given::Field(position, at, field) => {
                Some(self.dim(position, at).fields[field as usize]?.cast_unsigned().into())
            }
        }
    }
}

impl Program {
    /// The `(min, extent)` of each dimension of an output. A min that is not promised is 0.
    pub(crate) fn promised_bounds(&self, output: &Func) -> Result<Vec<(Expr, Expr)>> {
        let data = self.data(output);
        let name = output.name();
        let bounds = |at| {
            let promise = |field| data.constraints.iter().rfind(|it| (it.0, it.1) == (at, field));
            let [min, extent] = [Field::Min, Field::Extent].map(|it| promise(it)?.2.clone());
            let unknown = || Error::new(format!("{name} has no set extent in dimension {at}"));
            Ok((min.unwrap_or_else(|| 0.into()), extent.ok_or_else(unknown)?))
        };
        (0..data.args.len()).map(bounds).collect()
    }

    /// The extents of each output buffer, in a call with such inputs.
    pub fn promised_extents(&self, inputs: &Facts) -> Result<Vec<Vec<i32>>> {
        let mut all = Vec::new();
        for output in self.outputs() {
            let name = output.name();
            let evaluate = |(_, extent): &(Expr, Expr)| {
                let bits = extent.evaluate(|leaf| inputs.bits_of(self.given(leaf)?));
                let unknown = || Error::new(format!("{name}'s size, {extent:?}, is not known"));
                let extent = bits.ok_or_else(unknown)? as i32;
                ensure!(extent >= 0, "{name} would have an extent of {extent}");
                Ok(extent)
            };
            let extents =
                self.promised_bounds(output)?.iter().map(evaluate).collect::<Result<_>>()?;
            all.extend(vec![extents; self.data(output).types().len()]);
        }
        Ok(all)
    }
}
