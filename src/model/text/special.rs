//! The tokens that a tokenizer's files add to its vocabulary, and those with a role, such as `pad_token`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use tokenizers::AddedToken;

use crate::error::{Result, error};
use crate::model::files::Keys;

/// In the order in which transformers numbers those that the vocabulary lacks.
const ROLES: [&str; 7] = ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];

/// A token as the files spell it.
#[derive(Deserialize)]
#[serde(untagged)]
enum Written {
    Text(String),
    Whole {
        content: String,
        #[serde(default)]
        single_word: bool,
        #[serde(default)]
        lstrip: bool,
        #[serde(default)]
        rstrip: bool,
        normalized: Option<bool>,
        #[serde(default)]
        special: bool,
    },
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Several {
    Listed(Vec<Written>),
    Named(BTreeMap<String, Written>),
}

impl Written {
    fn token(self, has_role: bool) -> AddedToken {
        match self {
            Self::Text(content) => AddedToken::from(content, has_role),
            Self::Whole { content, single_word, lstrip, rstrip, normalized, special } => {
                let special = special || has_role;
                AddedToken { content, single_word, lstrip, rstrip, normalized: normalized.unwrap_or(!special), special }
            }
        }
    }
}

pub(super) struct Special {
    roles: BTreeMap<String, String>,
    /// All that are added, in order.
    pub tokens: Vec<AddedToken>,
}

impl Special {
    /// `numbered` is `added_tokens.json`, and `saved` the list in `tokenizer.json`. Both count only for settings that
    /// list no tokens themselves.
    pub fn read(keys: &mut Keys, numbered: &Value, saved: &Value) -> Result<Self> {
        let mut special = Vec::new();
        for role in ROLES {
            special.extend(keys.take::<Written>(role)?.map(|written| (Some(role.to_owned()), written)));
        }
        // A model may have roles of its own, such as `image_token`.
        for key in ["model_specific_special_tokens", "extra_special_tokens", "additional_special_tokens"] {
            match keys.take(key)? {
                Some(Several::Listed(tokens)) => special.extend(tokens.into_iter().map(|written| (None, written))),
                Some(Several::Named(tokens)) => {
                    special.extend(tokens.into_iter().map(|(role, written)| (Some(role), written)))
                }
                None => {}
            }
        }
        for key in keys.names().filter(|key| key.ends_with("_token") && !key.starts_with("add_")).collect::<Vec<_>>() {
            special.extend(keys.take(&key)?.map(|written| (Some(key), written)));
        }
        let mut roles = BTreeMap::new();
        let mut with_role = Vec::new();
        for (role, written) in special {
            let token = written.token(true);
            if let Some(role) = role {
                roles.entry(role).or_insert_with(|| token.content.clone());
            }
            with_role.push(token);
        }

        let has_role = |content: &str| with_role.iter().any(|token| token.content == content);
        let listed = match keys.take::<BTreeMap<String, Written>>("added_tokens_decoder")? {
            Some(listed) => listed.into_iter().map(|(id, token)| Some((id.parse().ok()?, token))).collect(),
            None => from_older_files(numbered, saved),
        };
        let listed: BTreeMap<u32, Written> =
            listed.ok_or_else(|| error!(Model, "its added tokens are not as transformers writes them"))?;
        let mut tokens = Vec::new();
        for written in listed.into_values() {
            let is_special = matches!(&written, Written::Text(content) if has_role(content));
            let token = written.token(is_special);
            tokens.push(AddedToken { special: token.special || has_role(&token.content), ..token });
        }
        for token in with_role {
            if tokens.iter().all(|other| other.content != token.content) {
                tokens.push(token);
            }
        }
        Ok(Self { roles, tokens })
    }

    /// Each role with its token.
    pub fn roles(&self) -> &BTreeMap<String, String> {
        &self.roles
    }

    /// The token that has this role.
    pub fn get(&self, role: &str) -> Option<&str> {
        self.roles.get(role).map(String::as_str)
    }
}

fn from_older_files(numbered: &Value, saved: &Value) -> Option<BTreeMap<u32, Written>> {
    let mut tokens = BTreeMap::new();
    for (content, id) in numbered.as_object().into_iter().flatten() {
        tokens.insert(u32::deserialize(id).ok()?, Written::Text(content.clone()));
    }
    for token in saved.as_array().into_iter().flatten() {
        tokens.insert(u32::deserialize(&token["id"]).ok()?, Written::deserialize(token).ok()?);
    }
    Some(tokens)
}
