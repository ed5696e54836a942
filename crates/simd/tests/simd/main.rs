//! The vectorizer's output, interpreted, against the scalar kernel.

mod idioms;
mod random;
