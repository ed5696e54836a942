//! What every kind of builder can write.

/// Defines, within an `impl`, a method for each common instruction, which works out its type.
///
/// The type needs a field `function` and a method `emit`, as [`Builder`](crate::Builder) has. The
/// types in the signatures must be in scope. `$immediate` is the Rust type of constant operands.
#[macro_export]
macro_rules! shorthands {
    ($immediate:ty) => {
        #[inline]
        pub fn ty(&self, value: Value) -> Type {
            self.function.ty(value)
        }

        pub fn unary(&mut self, op: UnaryOp, x: Value) -> Value {
            self.emit(Op::Unary(op), self.ty(x), &[x])
        }

        pub fn binary(&mut self, op: BinaryOp, x: Value, y: Value) -> Value {
            self.emit(Op::Binary(op), self.ty(x), &[x, y])
        }

        pub fn compare(&mut self, comparison: Comparison, x: Value, y: Value) -> Value {
            self.emit(Op::Compare(comparison), self.ty(x).with_element(Type::BOOL), &[x, y])
        }

        /// An operation whose right operand is the constant with these bits.
        pub fn binary_imm(&mut self, op: BinaryOp, x: Value, y: $immediate) -> Value {
            let y = self.function.constant(self.ty(x), y as u64);
            self.binary(op, x, y)
        }

        pub fn compare_imm(&mut self, comparison: Comparison, x: Value, y: $immediate) -> Value {
            let y = self.function.constant(self.ty(x), y as u64);
            self.compare(comparison, x, y)
        }

        pub fn fma(&mut self, x: Value, y: Value, z: Value) -> Value {
            self.emit(Op::Fma, self.ty(x), &[x, y, z])
        }

        pub fn select(&mut self, condition: Value, if_true: Value, if_false: Value) -> Value {
            self.emit(Op::Select, self.ty(if_true), &[condition, if_true, if_false])
        }

        pub fn cast(&mut self, op: CastOp, x: Value, to: Type) -> Value {
            self.emit(Op::Cast(op), to, &[x])
        }

        /// Extends or truncates each lane of an integer or boolean to `element`'s width.
        pub fn resize(&mut self, x: Value, element: Type, signed: bool) -> Value {
            let from = self.ty(x);
            let op = match from.bits().cmp(&element.bits()) {
                std::cmp::Ordering::Equal => return x,
                std::cmp::Ordering::Greater => CastOp::Trunc,
                std::cmp::Ordering::Less if signed => CastOp::Sext,
                std::cmp::Ordering::Less => CastOp::Zext,
            };
            self.cast(op, x, from.with_element(element))
        }

        /// `scalar` in each of `lanes` lanes, which may be 1.
        pub fn splat(&mut self, scalar: Value, lanes: u16) -> Value {
            let ty = self.ty(scalar).with_lanes(lanes);
            match self.function[scalar].op.clone() {
                _ if lanes == 1 => scalar,
                op if op.is_floating() => self.function.floating(op, ty),
                _ => self.emit(Op::Splat, ty, &[scalar]),
            }
        }

        /// The lanes of one or more parts, in order.
        pub fn concat(&mut self, parts: &[Value]) -> Value {
            if let [only] = parts {
                return *only;
            }
            let lanes = parts.iter().map(|&part| self.ty(part).lanes).sum();
            self.emit(Op::Concat, self.ty(parts[0]).with_lanes(lanes), parts)
        }

        /// One lane of a vector, or a scalar itself.
        pub fn extract(&mut self, vector: Value, lane: u16) -> Value {
            if !self.ty(vector).is_vector() {
                return vector;
            }
            let index = self.function.constant(Type::I32, lane.into());
            self.emit(Op::Extract, self.ty(vector).element(), &[vector, index])
        }

        /// A vector with one lane replaced, or `scalar` in place of a scalar.
        pub fn insert(&mut self, vector: Value, lane: u16, scalar: Value) -> Value {
            if !self.ty(vector).is_vector() {
                return scalar;
            }
            let index = self.function.constant(Type::I32, lane.into());
            self.emit(Op::Insert, self.ty(vector), &[vector, index, scalar])
        }

        pub fn ptr_add(&mut self, pointer: Value, offset: Value) -> Value {
            let ty = self.ty(offset).with_element(self.ty(pointer));
            self.emit(Op::PtrAdd, ty, &[pointer, offset])
        }
    };
}
