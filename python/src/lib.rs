//! The extension module `backdrive._native`. It turns keyword arguments into the crate's builders, and results into
//! arrays and dictionaries. The Python package around it holds the types and the documentation.

mod array;
mod attack;
mod compiled;
mod design;
mod device;
mod errors;
mod model;
mod optimize;
mod options;
mod tasks;
mod watch;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::attack::{Attacker, attack_averaged};
    #[pymodule_export]
    use crate::compiled::{Forward, Goal, Layer};
    #[pymodule_export]
    use crate::design::design;
    #[pymodule_export]
    use crate::device::{Device, adapters};
    #[pymodule_export]
    use crate::model::{Model, evaluate, gradient};
    #[pymodule_export]
    use crate::optimize::{Run, optimize, tune};
    #[pymodule_export]
    use crate::tasks::{dream, explain, falsify, jacobian, style};
    #[pymodule_export]
    use crate::watch::{Notice, Progress};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
