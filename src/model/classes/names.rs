//! Finds classes by their names, as people and file systems spell them.

use std::collections::HashMap;

use unicode_normalization_alignments::UnicodeNormalization;

use crate::host::IS_BROWSER;

/// Every way to call each class, by its [`plain`] spelling in lower case.
pub(super) struct Names<'n>(HashMap<String, Vec<Spelling<'n>>>);

struct Spelling<'n> {
    text: &'n str,
    place: usize,
    /// Whether it is only a part of a name, as "tabby" is of "tabby, tabby cat".
    is_part: bool,
}

impl<'n> Names<'n> {
    pub fn new(names: &'n [String]) -> Self {
        let mut spellings = HashMap::<_, Vec<_>>::new();
        for (place, name) in names.iter().enumerate() {
            let mut add = |text: &'n str, is_part: bool| {
                let text = text.trim();
                spellings.entry(plain(text).to_lowercase()).or_default().push(Spelling { text, place, is_part });
            };
            add(name, false);
            // ImageNet's list of classes has lines such as "n02123045 tabby, tabby cat".
            let words = match name.trim().split_once(char::is_whitespace) {
                Some((id, words)) if is_wordnet_id(id) => {
                    add(id, false);
                    add(words, false);
                    words
                }
                _ => name,
            };
            words.split(',').for_each(|part| add(part, true));
        }
        Self(spellings)
    }

    /// The places of the classes that `text` fits best. The right letter case counts most, and then a whole name.
    pub fn find(&self, text: &str, allows_parts: bool) -> Vec<usize> {
        let wanted = plain(text);
        let alike = self.0.get(&wanted.to_lowercase()).into_iter().flatten();
        let alike = alike.filter(|spelling| allows_parts || !spelling.is_part);
        let distance = |spelling: &Spelling| (plain(spelling.text) != wanted, spelling.is_part, spelling.text != text);
        let least = alike.clone().map(distance).min();
        let mut places: Vec<_> = alike.filter(|&one| Some(distance(one)) == least).map(|one| one.place).collect();
        places.dedup();
        places
    }
}

/// A folder's name often has underscores for spaces, and macOS writes an accent apart from its letter.
fn plain(name: &str) -> String {
    // A browser has no folders, and need not fetch Unicode's tables.
    let name: String = if IS_BROWSER { name.into() } else { name.nfd().map(|(character, _)| character).collect() };
    name.replace('_', " ")
}

/// Whether `text` is like `n02123045`, as ImageNet's folders are called.
pub(super) fn is_wordnet_id(text: &str) -> bool {
    text.strip_prefix('n').is_some_and(|digits| digits.len() == 8 && digits.bytes().all(|byte| byte.is_ascii_digit()))
}

/// Whether these are the names that transformers makes up for classes that were given none.
pub(super) fn are_placeholders(names: &[String]) -> bool {
    names.iter().enumerate().all(|(place, name)| *name == format!("LABEL_{place}"))
}
