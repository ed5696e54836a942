//! Interned spellings.

use std::sync::Arc;

use cranelift_entity::{PrimaryMap, entity_impl};
use rustc_hash::FxHashMap;

/// A spelling. Symbols are dense, so a `SecondaryMap` is the natural table of what names mean.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Symbol(u32);
entity_impl!(Symbol, "symbol");

impl Symbol {
    /// The empty string.
    pub const EMPTY: Symbol = Symbol(0);
}

/// The spellings of one compilation. Index it with a [`Symbol`] for the text.
#[derive(Clone)]
pub struct Symbols {
    texts: PrimaryMap<Symbol, Arc<str>>,
    by_text: FxHashMap<Arc<str>, Symbol>,
}

impl Default for Symbols {
    fn default() -> Symbols {
        let by_text = FxHashMap::with_capacity_and_hasher(400, Default::default());
        let mut symbols = Symbols { texts: PrimaryMap::with_capacity(400), by_text };
        symbols.intern("");
        symbols
    }
}

impl Symbols {
    pub fn intern(&mut self, text: &str) -> Symbol {
        self.get(text).unwrap_or_else(|| {
            let text: Arc<str> = text.into();
            let symbol = self.texts.push(text.clone());
            self.by_text.insert(text, symbol);
            symbol
        })
    }

    /// The symbol for `text`, if any token was spelled so.
    pub fn get(&self, text: &str) -> Option<Symbol> {
        self.by_text.get(text).copied()
    }

    pub fn count(&self) -> usize {
        self.texts.len()
    }

    /// The text of a symbol, without a borrow of the table.
    pub fn shared(&self, symbol: Symbol) -> Arc<str> {
        self.texts[symbol].clone()
    }
}

impl std::ops::Index<Symbol> for Symbols {
    type Output = str;

    fn index(&self, symbol: Symbol) -> &str {
        &self.texts[symbol]
    }
}
