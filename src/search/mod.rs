//! What every task shares: rows that each descend on their own loss, inside a region, until they are done.

pub(crate) mod fit;

pub(crate) use fit::Budget;
