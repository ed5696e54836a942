//! What a pass knows beyond the function in front of it.

use manylane_ir::{
    ArgumentFacts, Function, Global, GlobalData, LaunchFacts, PrimaryMap, Type, Value,
};

/// The surroundings of a function.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    /// The width of a pointer.
    pub address_bits: u32,
    pub facts: &'a LaunchFacts,
    /// The module's variables. With them, loads of constants fold.
    pub globals: Option<&'a PrimaryMap<Global, GlobalData>>,
    /// Whether float division and square roots are subroutines, which are slowest on the odd values
    /// that a branch keeps from them.
    pub slow_division: bool,
    /// Whether vector units compute on integers alone, as HVX does.
    pub scalar_floats: bool,
}

impl<'a> Context<'a> {
    pub fn new(address_bits: u32, facts: &'a LaunchFacts) -> Context<'a> {
        Context { address_bits, facts, globals: None, slow_division: false, scalar_floats: false }
    }

    pub fn with_globals(self, globals: &'a PrimaryMap<Global, GlobalData>) -> Context<'a> {
        Context { globals: Some(globals), ..self }
    }

    /// The integer type as wide as a pointer.
    pub fn size_type(&self) -> Type {
        Type::int(self.address_bits)
    }

    pub fn global(&self, global: Global) -> Option<&'a GlobalData> {
        self.globals?.get(global)
    }

    /// What is known of `value`, if it is a parameter of the kernel.
    pub fn argument(&self, function: &Function, value: Value) -> Option<&'a ArgumentFacts> {
        function.kernel.as_ref()?;
        self.facts.arguments.get(function.params().iter().position(|&param| param == value)?)
    }

    /// The bytes that a load or store of `ty` touches.
    pub fn bytes(&self, ty: Type) -> u32 {
        ty.bytes(self.address_bits)
    }

    pub fn local_size(&self, dimension: u8) -> Option<u64> {
        let known = self.facts.local_size.map(|size| size[usize::from(dimension)].into());
        known.or(self.lacks(dimension).then_some(1))
    }

    pub fn global_size(&self, dimension: u8) -> Option<u64> {
        let known = self.facts.global_size.map(|size| size[usize::from(dimension)]);
        known.or(self.lacks(dimension).then_some(1))
    }

    pub fn has_zero_offset(&self, dimension: u8) -> bool {
        self.facts.zero_offset || self.lacks(dimension)
    }

    fn lacks(&self, dimension: u8) -> bool {
        self.facts.dimensions.is_some_and(|dimensions| dimension >= dimensions)
    }
}
