//! The vectorizer's output, interpreted, against the scalar kernel.

mod divergent;
mod harness;
mod idioms;
mod random;
