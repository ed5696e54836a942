//! The functions that vectorizing adds to a module. They wait here while the module is being read.

use std::cell::RefCell;
use std::rc::Rc;

use manylane_ir::passes::Subject;
use manylane_ir::{EntityRef, FuncId, Function, Module, Type, verify_function};
use rustc_hash::FxHashMap;

use crate::Remark;
use crate::convention::Convention;
use crate::gang::Setting;

/// After this many versions of one function, further calls share a more general one.
const MOST_VERSIONS: usize = 6;

/// How a gang calls a function.
#[derive(Clone)]
pub enum Calling {
    /// It is a gang's code already.
    Vectorized,
    /// Once, as vector code.
    Together,
    /// With the work-items that are on packed into as few registers as they need. The function has
    /// no result, but stores a value of each of these types through one of its last parameters.
    Packed { results: Vec<Type> },
}

/// The vector code for a function.
pub struct GangVersion {
    pub id: FuncId,
    pub convention: Convention,
    pub remarks: Vec<Remark>,
}

#[derive(Default)]
pub struct Added {
    functions: RefCell<Vec<(Rc<Function>, Calling)>>,
    versions: RefCell<FxHashMap<FuncId, Vec<Rc<GangVersion>>>>,
}

impl Added {
    /// Gives the functions the numbers that [`Setting::add_function`] promised.
    pub fn append_to(self, module: &mut Module) {
        for (function, _) in self.functions.into_inner() {
            module.functions.push(Rc::unwrap_or_clone(function));
        }
    }
}

impl Setting<'_> {
    pub fn add_function(&self, mut function: Function, calling: Calling) -> FuncId {
        let mut functions = self.added.functions.borrow_mut();
        let id = FuncId::new(self.module.functions.len() + functions.len());
        function.name = format!("{}.{id}", function.name);
        function.inlining = manylane_ir::Inlining::Never;
        functions.push((Rc::new(function), calling));
        id
    }

    /// `None` for one of the module's own functions.
    pub fn added_function(&self, id: FuncId) -> Option<(Rc<Function>, Calling)> {
        let index = id.index().checked_sub(self.module.functions.len())?;
        Some(self.added.functions.borrow()[index].clone())
    }

    /// The vector code for an added function, by the `wanted` convention or a more general one.
    pub fn gang_version(&self, id: FuncId, wanted: Convention) -> Rc<GangVersion> {
        let known = self.added.versions.borrow().get(&id).cloned().unwrap_or_default();
        let find = |convention: &Convention| {
            known.iter().find(|version| version.convention == *convention).cloned()
        };
        let (callee, _) = self.added_function(id).expect("the callee was made ready");
        let is_plenty = known.len() >= MOST_VERSIONS && find(&wanted).is_none();
        let convention = if is_plenty { wanted.generalized(&callee) } else { wanted };
        find(&convention).unwrap_or_else(|| {
            let (mut function, remarks) = convention.vectorize(&callee, self);
            self.finish(&mut function);
            let own_id = self.add_function(function, Calling::Vectorized);
            // Each call passes these on, so repeats would multiply at each level of calls.
            let remarks = crate::remarks::tidy(remarks);
            let version = Rc::new(GangVersion { id: own_id, convention, remarks });
            self.added.versions.borrow_mut().entry(id).or_default().push(version.clone());
            version
        })
    }
}

impl Subject<Setting<'_>> for Function {
    fn verify(&self, setting: &Setting) -> Result<(), String> {
        let added = setting.added.functions.borrow();
        if added.is_empty() {
            return Subject::verify(self, setting.module);
        }
        // Of other functions, only the signatures matter.
        let own = setting.module.functions.values();
        let all = own.chain(added.iter().map(|(function, _)| &**function));
        let mut module = Module::new(setting.module.address_bits);
        module.globals.clone_from(&setting.module.globals);
        module.files.clone_from(&setting.module.files);
        module.functions = all.map(|it| it.with_same_params(it.result)).collect();
        verify_function(&module, self).map_err(|error| format!("{error:?}"))
    }
}
