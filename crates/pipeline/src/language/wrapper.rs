//! Stand-ins through which some functions read another, or an image, and which are scheduled apart.

use super::expr::Kind;
use super::func::FuncData;
use crate::{Expr, Exprs, Func, Result, Type, Var, bail, ensure};

/// Each stand-in, with the id of a function that it serves, or none if it serves all.
#[derive(Clone, Default)]
pub(crate) struct Wrappers(pub Vec<(Option<u32>, Func)>);

impl Wrappers {
    /// The stand-in that serves `consumers`, or all if there are none. A new one is `defined`.
    fn obtain(
        &mut self,
        stem: &str,
        consumers: &[Func],
        defined: impl FnOnce() -> FuncData,
    ) -> Result<Func> {
        let mut keys: Vec<Option<u32>> = consumers.iter().map(|it| Some(it.id())).collect();
        keys.resize(keys.len().max(1), None);
        let name = format!("{stem}_in_{}", consumers.first().map_or("all", Func::name));
        let find = |key: &Option<u32>| self.0.iter().find(|it| it.0 == *key).map(|it| &it.1);
        match keys.iter().find_map(find) {
            Some(known) if keys.iter().all(|key| find(key) == Some(known)) => Ok(known.clone()),
            Some(known) => bail!("{name} cannot serve what {} already does", known.name()),
            None => {
                let wrapper = Func::new(&name);
                *wrapper.data() = defined();
                wrapper.data().frozen = true;
                self.0.extend(keys.into_iter().map(|key| (key, wrapper.clone())));
                Ok(wrapper)
            }
        }
    }

    /// A stand-in that copies the values of its source.
    pub fn copy(
        &mut self,
        of: &str,
        args: &[Var],
        types: &[Type],
        consumers: &[Func],
    ) -> Result<Func> {
        self.obtain(of, consumers, || copying(args, types))
    }

    pub fn serving(&self, consumer: &Func) -> Option<&Func> {
        let find = |key| self.0.iter().find(|(serves, _)| *serves == key);
        find(Some(consumer.id())).or(find(None)).map(|(_, wrapper)| wrapper)
    }
}

/// The definition of a stand-in that copies its source.
pub(crate) fn copying(args: &[Var], types: &[Type]) -> FuncData {
    let copy = |(at, &ty)| Expr::new(Kind::Wrapped(at), ty, args.into_exprs());
    let mut data = FuncData::default();
    data.define(args.to_vec(), types.iter().enumerate().map(copy).collect());
    data
}

impl FuncData {
    /// Carries out [`Func::clone_in`].
    pub fn clone_in(&mut self, name: &str, consumers: &[Func]) -> Result<Func> {
        let mut twin = self.clone();
        (twin.wrappers, twin.constraints, twin.requirements) = Default::default();
        // An update now would not reach the clone.
        self.frozen = true;
        self.revision += 1;
        self.wrappers.obtain(&format!("{name}_clone"), consumers, || twin)
    }
}

impl Func {
    /// A function that copies this one, through which `consumers` read it. With none, all do.
    pub fn in_(&self, consumers: &[Func]) -> Result<Func> {
        ensure!(self.is_defined(), "{} is wrapped before it is defined", self.name());
        let args = self.args();
        let types = self.types();
        let mut data = self.data();
        data.revision += 1;
        data.wrappers.copy(self.name(), &args, &types, consumers)
    }

    /// A function with this one's definitions and schedule so far, which `consumers` read in its
    /// place. It computes the values again, where [`Func::in_`] would copy them.
    pub fn clone_in(&self, consumers: &[Func]) -> Result<Func> {
        ensure!(self.is_defined(), "{} is cloned before it is defined", self.name());
        ensure!(!consumers.is_empty(), "a clone of {} needs a consumer", self.name());
        self.data().clone_in(self.name(), consumers)
    }
}
