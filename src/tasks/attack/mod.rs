//! The `attack` task.
