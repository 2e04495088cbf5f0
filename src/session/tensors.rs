//! Results by name.

use crate::tensor::Tensor;

/// Named arrays, in the order in which they were asked for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tensors(pub(crate) Vec<(String, Tensor)>);

impl Tensors {
    /// The array of this name.
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.iter().find(|entry| entry.0 == name).map(|entry| entry.1)
    }

    /// Each name with its array.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.0.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }
}
