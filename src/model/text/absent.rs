//! What stands in for the tokenizer in a build without the `text` feature.

use std::convert::Infallible;

use super::{Encoded, Framing, Padding, Vocabulary};
use crate::error::{Result, error};

pub(super) struct Tokenizer {
    never: Infallible,
    pub padding: Padding,
}

impl Tokenizer {
    pub fn new(_: &Vocabulary) -> Result<Self> {
        Err(error!(Unsupported, "backdrive was built without its `text` feature"))
    }

    pub fn encode(&self, _: &str, _: Option<&str>, _: Framing) -> Result<Encoded> {
        match self.never {}
    }

    pub fn id(&self, _: &str) -> Result<u32> {
        match self.never {}
    }

    pub fn ids(&self, _: &str, _: Framing) -> Result<Vec<u32>> {
        match self.never {}
    }

    pub fn decode(&self, _: &[u32]) -> Result<String> {
        match self.never {}
    }

    pub fn len(&self) -> usize {
        match self.never {}
    }

    pub fn added_ids(&self) -> Vec<u32> {
        match self.never {}
    }

    pub fn end_token(&self) -> Option<&str> {
        match self.never {}
    }

    pub fn chat(&self, _: &str, _: &str) -> Result<String> {
        match self.never {}
    }
}
