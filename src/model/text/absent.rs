//! What stands in for the tokenizer in a build without the `text` feature.

use std::convert::Infallible;

use super::{Encoded, Padding, Vocabulary};
use crate::error::{Result, error};

pub(super) struct Tokenizer {
    never: Infallible,
    pub padding: Padding,
}

impl Tokenizer {
    pub fn new(_: &Vocabulary) -> Result<Self> {
        Err(error!(Unsupported, "backdrive was built without its `text` feature"))
    }

    pub fn encode(&self, _: &str, _: Option<&str>) -> Result<Encoded> {
        match self.never {}
    }

    pub fn id(&self, _: &str) -> Result<u32> {
        match self.never {}
    }

    pub fn tokens(&self) -> Result<Vec<String>> {
        match self.never {}
    }
}
