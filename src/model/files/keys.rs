//! Reads another library's configuration as a closed world: each key is obeyed, known to be harmless, or refused.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::error::{Error, Result, error};

/// The keys of a JSON object that nothing has accounted for yet. One that is null counts as absent.
#[derive(Clone, Debug)]
pub(in crate::model) struct Keys {
    file: &'static str,
    left: Map<String, Value>,
}

impl Keys {
    pub fn new(file: &'static str, object: &Value) -> Result<Self> {
        let mut left = object.as_object().ok_or_else(|| error!(Model, "{file} holds no JSON object"))?.clone();
        left.retain(|_, value| !value.is_null());
        Ok(Self { file, left })
    }

    /// Gives each absent key its value in the object `defaults`.
    pub fn default_to(&mut self, defaults: Value) {
        for (key, value) in defaults.as_object().into_iter().flatten() {
            self.left.entry(key).or_insert_with(|| value.clone());
        }
    }

    /// The value of a key that the caller obeys.
    pub fn take<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>> {
        let Some(value) = self.left.remove(key) else { return Ok(None) };
        T::deserialize(&value).map(Some).map_err(|_| self.refusal(key, &value))
    }

    /// The keys that are left.
    #[cfg(feature = "text")]
    pub fn names(&self) -> impl Iterator<Item = String> {
        self.left.keys().cloned()
    }

    /// Whether a key is there, and true.
    pub fn is_on(&mut self, key: &str) -> Result<bool> {
        Ok(self.take(key)?.unwrap_or(false))
    }

    /// Accepts a key only with the one value that is followed.
    pub fn require(&mut self, key: &str, followed: impl Into<Value>) -> Result<()> {
        let followed: Value = followed.into();
        match self.left.remove(key) {
            Some(value) if value != followed => Err(self.refusal(key, &value)),
            _ => Ok(()),
        }
    }

    /// Accounts for keys that change no result. They stand apart by blanks, and may begin or end with a wildcard, `*`.
    pub fn pass_over(&mut self, harmless: &str) {
        let matches = |key: &str, pattern: &str| match (pattern.strip_prefix('*'), pattern.strip_suffix('*')) {
            (Some(end), _) => key.ends_with(end),
            (_, Some(start)) => key.starts_with(start),
            _ => key == pattern,
        };
        self.left.retain(|key, _| !harmless.split_whitespace().any(|pattern| matches(key, pattern)));
    }

    /// Fails if a key is left, since it may change the result.
    pub fn finish(&self) -> Result<()> {
        if self.left.is_empty() {
            return Ok(());
        }
        let keys: Vec<_> = self.left.keys().map(|key| key.escape_debug().to_string()).collect();
        let (file, keys) = (self.file, keys.join("`, `"));
        Err(error!(Unsupported, "{file} has `{keys}`, which backdrive does not follow; remove what changes no result"))
    }

    /// The error for a value that is not followed.
    pub fn refusal(&self, key: &str, value: &Value) -> Error {
        let shown: String = value.to_string().chars().take(80).collect();
        error!(Unsupported, "{} sets `{key}` to {shown}, which backdrive does not follow", self.file)
    }
}
