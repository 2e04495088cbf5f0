//! Tests of `pictures`.
