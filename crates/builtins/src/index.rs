//! The tables that the build script makes from `library/`.

/// One definition, which stands for an overload for each [`WordChoice`].
#[derive(Debug)]
pub struct Family {
    pub flavour: &'static str,
    pub variables: &'static [Variable],
    pub result: &'static str,
    pub params: &'static [Param],
    pub body: &'static str,
}

#[derive(Debug)]
pub struct Variable {
    pub name: &'static str,
    pub words: &'static [&'static str],
}

#[derive(Debug)]
pub struct Param {
    pub ty: &'static str,
    pub name: &'static str,
    /// A bit for each variable that neither the function's name nor an earlier parameter settles.
    pub binds: u8,
}

/// For each variable of a family, the position of its word.
pub type WordChoice = [u8; 8];

include!(concat!(env!("OUT_DIR"), "/index.rs"));

impl Family {
    /// The word that `choice` gives the variable `name`.
    pub fn word(&self, choice: WordChoice, name: &str) -> &'static str {
        let at = self.variables.iter().position(|variable| variable.name == name);
        let at = at.unwrap_or_else(|| panic!("`{name}` is not declared for {}", self.body));
        self.variables[at].words[usize::from(choice[at])]
    }
}

/// The families that define `name`, each with the choice that spells it.
pub fn find(
    name: &str,
) -> Option<(&'static str, impl Iterator<Item = (&'static Family, WordChoice)>)> {
    let (name, members) = NAMES[NAMES.binary_search_by_key(&name, |&(name, _)| name).ok()?];
    Some((name, members.iter().map(|&(family, choice)| (&FAMILIES[usize::from(family)], choice))))
}

pub fn names() -> impl Iterator<Item = &'static str> {
    NAMES.iter().map(|&(name, _)| name)
}
