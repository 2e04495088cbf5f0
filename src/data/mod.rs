//! Users' files, and how they become a model's inputs. The command and the Python package read and write through this
//! module, so a file means the same to all three.
//!
//! [`Sources`] turns files into arrays, a [`DataSet`] adds labels and is read a sample at a time, and an [`Output`]
//! writes results. They need the `io` feature. [`Model::frame_for`](crate::Model::frame_for) fits pixels that are in
//! memory already. Whatever had to be chosen on the way is told to a [`Monitor`](crate::Monitor).
//!
//! ```
//! # #[cfg(feature = "io")] {
//! use backdrive::data::Sources;
//! use backdrive::{Device, Model, Monitor, Tensor, io};
//!
//! # let folder = tempfile::tempdir().unwrap();
//! # let photo = folder.path().join("photo.png");
//! # io::write_picture(&photo, &Tensor::full([60, 80, 3], 0.5)?)?;
//! let model = Model::load("assets/digits.onnx")?;
//! let mut monitor = Monitor::new().on_notice(|notice| eprintln!("note: {notice}"));
//! let inputs = Sources::new().file(photo).read(&model, &mut monitor)?;
//! assert_eq!(inputs.get("image").unwrap().shape(), [1, 28, 28, 1]);
//! let outputs = model.evaluate().inputs(inputs).run(&Device::cpu())?;
//! # }
//! # Ok::<(), backdrive::Error>(())
//! ```

mod batch;
#[cfg(feature = "io")]
pub(crate) mod files;
#[cfg(feature = "io")]
pub mod io;
pub(crate) mod photo;
mod preparation;
mod samples;
mod spare;
pub(crate) mod table;

#[cfg(feature = "io")]
pub use files::{DataSet, Output, Plot, Shard, Sources, contact_sheet};
pub use preparation::ModelOptions;
pub(crate) use spare::SpareColumn;
pub use table::Table;
