//! The functions and loops that enclose the code being emitted.
//!
//! Parallel and vector loops have their bodies in functions of their own. A value belongs to the
//! outermost scope in which its operands have values, and is passed inwards when it is used.

use manylane_ir::{Block, Builder, Function, Type, Value};
use rustc_hash::FxHashMap;

use crate::term::{BufferId, Term};

/// The bytes of one captured value in a task's closure.
pub(crate) const CAPTURE_BYTES: u32 = 8;

/// A value, and the depth of the scope that computes it.
#[derive(Clone, Copy)]
pub(super) struct Placed {
    pub value: Value,
    pub scope: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Key {
    Term(Term),
    /// The address of the element at an offset.
    Address(BufferId, Term),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Entry,
    /// Takes what it captures from a closure, its first parameter.
    Task,
    /// The same, as the outermost function on the DSP.
    Remote,
    /// Takes what it captures as further parameters.
    Lanes,
}

pub(super) struct Frame {
    pub function: Function,
    pub role: Role,
    /// The values of the enclosing function that this one uses.
    pub captures: Vec<Value>,
    /// What each of them is here.
    captured: FxHashMap<Value, Value>,
    /// It has made streaming stores, which other threads see only after a fence.
    pub has_streamed: bool,
    /// The heap blocks that are in use.
    pub heap: Vec<(BufferId, Placed)>,
}

struct Scope {
    frame: usize,
    /// Where its next instruction goes. While an inner scope is open, this is before that one.
    block: Block,
    keys: Vec<Key>,
}

#[derive(Default)]
pub(super) struct Frames {
    frames: Vec<Frame>,
    scopes: Vec<Scope>,
    known: FxHashMap<Key, Placed>,
}

impl Frames {
    pub fn enter_function(&mut self, function: Function, role: Role) {
        self.frames.push(Frame {
            function,
            role,
            captures: Vec::new(),
            captured: FxHashMap::default(),
            heap: Vec::new(),
            has_streamed: false,
        });
        self.enter(Function::ENTRY);
    }

    pub fn leave_function(&mut self) -> Frame {
        self.leave();
        self.frames.pop().expect("a function was entered")
    }

    pub fn enter(&mut self, block: Block) {
        self.scopes.push(Scope { frame: self.frames.len() - 1, block, keys: Vec::new() });
    }

    pub fn leave(&mut self) {
        for key in self.scopes.pop().expect("a scope was entered").keys {
            self.known.remove(&key);
        }
    }

    /// The depth of the innermost scope.
    pub fn depth(&self) -> usize {
        self.scopes.len() - 1
    }

    pub fn frame(&mut self) -> &mut Frame {
        self.frames.last_mut().expect("a function was entered")
    }

    pub fn block(&self) -> Block {
        self.scopes[self.depth()].block
    }

    /// Continues the innermost scope in another block.
    pub fn move_to(&mut self, block: Block) {
        let depth = self.depth();
        self.scopes[depth].block = block;
    }

    pub fn builder(&mut self, scope: usize) -> Builder<'_> {
        let Scope { frame, block, .. } = self.scopes[scope];
        Builder::new(&mut self.frames[frame].function, block)
    }

    pub fn here(&mut self) -> Builder<'_> {
        self.builder(self.depth())
    }

    pub fn find(&self, key: Key) -> Option<Placed> {
        self.known.get(&key).copied()
    }

    pub fn remember(&mut self, key: Key, placed: Placed) -> Placed {
        self.known.insert(key, placed);
        self.scopes[placed.scope].keys.push(key);
        placed
    }

    /// Gives `key` a value of the innermost scope.
    pub fn bind(&mut self, key: Key, value: Value) -> Placed {
        self.remember(key, Placed { value, scope: self.depth() })
    }

    /// Gives a buffer new memory. Copies of an unrolled loop's body allocate one buffer in turn.
    pub fn allocated(&mut self, buffer: BufferId, zero: Term, memory: Value) {
        self.known.retain(|key, _| !matches!(*key, Key::Address(known, _) if known == buffer));
        self.bind(Key::Address(buffer, zero), memory);
    }

    /// Computes a value from `operands` in the outermost scope that has them all.
    pub fn compute(
        &mut self,
        operands: &[Placed],
        build: impl FnOnce(&mut Builder, &[Value]) -> Value,
    ) -> Placed {
        let scope = operands.iter().map(|it| it.scope).max().unwrap_or(0);
        let values: Vec<Value> =
            operands.iter().map(|&it| self.bring(it, self.scopes[scope].frame)).collect();
        Placed { value: build(&mut self.builder(scope), &values), scope }
    }

    /// The value as the innermost function has it.
    pub fn local(&mut self, placed: Placed) -> Value {
        self.bring(placed, self.frames.len() - 1)
    }

    fn bring(&mut self, placed: Placed, to: usize) -> Value {
        let from = self.scopes[placed.scope].frame;
        let definition = &self.frames[from].function[placed.value];
        let (op, ty): (_, Type) = (definition.op.clone(), definition.ty);
        if op.is_floating() {
            return self.frames[to].function.floating(op, ty);
        }
        self.frames[from + 1..=to]
            .iter_mut()
            .fold(placed.value, |outer, frame| frame.capture(outer, ty))
    }
}

impl Frame {
    fn capture(&mut self, outer: Value, ty: Type) -> Value {
        *self.captured.entry(outer).or_insert_with(|| {
            let offset = self.captures.len() as u32 * CAPTURE_BYTES;
            self.captures.push(outer);
            if self.role == Role::Lanes {
                return self.function.add_param(Function::ENTRY, ty);
            }
            let closure = self.function.params()[0];
            let mut builder = Builder::new(&mut self.function, Function::ENTRY);
            let place = builder.ptr_add_imm(closure, offset.into());
            super::load(&mut builder, ty, place, CAPTURE_BYTES)
        })
    }
}
