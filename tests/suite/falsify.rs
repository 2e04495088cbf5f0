//! Tests of `falsify`.
