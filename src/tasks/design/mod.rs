//! Inverse design and counterfactuals, from a table of variables.
