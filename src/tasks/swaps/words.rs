//! A text's words, and what may stand in for them.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use unicode_normalization_alignments::char::is_combining_mark;

use crate::error::{Result, ensure, error};
use crate::host::files::read_text;
use crate::search::Monitor;

/// Words, each with those that may stand in for it. A word matches only in the letter case in which it is listed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Synonyms(HashMap<String, Vec<String>>);

impl Synonyms {
    /// None yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds stand-ins for a word, the best first. A stand-in may be several words.
    pub fn add(&mut self, word: &str, stand_ins: impl IntoIterator<Item = impl Into<String>>) {
        let listed = self.0.entry(word.into()).or_default();
        let mut seen: std::collections::HashSet<_> =
            listed.iter().cloned().chain([word.into(), String::new()]).collect();
        listed.extend(stand_ins.into_iter().map(Into::into).filter(|stand_in| seen.insert(stand_in.clone())));
    }

    /// Reads a file in which each line is a word and then its stand-ins, with commas.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let parsed = read_text(path).and_then(|text| Self::parse(&text));
        parsed.map_err(|error| error.at(path.display()))
    }

    /// [`read`](Self::read), from the file's text.
    pub fn parse(text: &str) -> Result<Self> {
        let mut reader = csv::ReaderBuilder::new();
        reader.has_headers(false).flexible(true).trim(csv::Trim::All);
        let mut synonyms = Self::new();
        for record in reader.from_reader(text.as_bytes()).records() {
            let record = record.map_err(|cause| error!(Input, "{cause}"))?;
            let line = record.position().map_or(0, csv::Position::line);
            let is_one_line = record.iter().all(|cell| !cell.contains(['\n', '\r']));
            ensure!(is_one_line, Input, "line {line} has a quote that is not closed");
            synonyms.add(&record[0], record.iter().skip(1));
        }
        if synonyms.0.values().all(Vec::is_empty) {
            return Err(error!(Input, "no word has a stand-in")
                .hint("write a word and then its stand-ins on each line, with commas: good,fine,decent"));
        }
        Ok(synonyms)
    }

    pub(super) fn of(&self, word: &str) -> &[String] {
        self.0.get(word).map_or(&[], Vec::as_slice)
    }

    /// Tells of entries that a user may expect to match these texts, and that do not.
    pub(super) fn remark(&self, texts: &[String], monitor: &mut Monitor) {
        let mut all = texts.iter().flat_map(|text| words(text).into_iter().map(|span| &text[span]));
        if let Some(word) = all.find(|word| self.of(word).is_empty() && !self.of(&word.to_lowercase()).is_empty()) {
            monitor
                .notice(format_args!("letter case counts in the synonyms, so `{word}` has none; give it a line too"));
        }
    }

    /// Fails if an entry could never match, since a text would then seem to stand against it.
    pub(super) fn check(&self) -> Result<()> {
        let can_match = |entry: &str| entry.starts_with(begins_word) && entry.ends_with(is_in_word);
        match self.0.keys().filter(|entry| !self.of(entry).is_empty() && !can_match(entry)).min() {
            Some(entry) => Err(error!(Input, "the synonyms list stand-ins for {entry:?}, which is no word")
                .hint("an entry begins and ends with a letter or a digit")),
            None => Ok(()),
        }
    }

    /// Where the listed entries stand in a text. One may span several words, as "don't" and "ice cream" do, and of
    /// those that begin together the longest is taken.
    pub(super) fn find(&self, text: &str) -> Vec<Range<usize>> {
        let longest = self.0.keys().map(String::len).max().unwrap_or(0);
        let words = words(text);
        let mut found: Vec<Range<usize>> = Vec::new();
        for (place, first) in words.iter().enumerate() {
            if found.last().is_some_and(|taken| taken.end > first.start) {
                continue;
            }
            let spans =
                words[place..].iter().map(|last| first.start..last.end).take_while(|span| span.len() <= longest);
            found.extend(spans.filter(|span| !self.of(&text[span.clone()]).is_empty()).last());
        }
        found
    }
}

fn begins_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// Whether it belongs to the letter before it, as an accent, a virama or a joiner of zero width does.
pub(super) fn is_mark(character: char) -> bool {
    is_combining_mark(character) || matches!(character, '\u{200c}' | '\u{200d}')
}

fn is_in_word(character: char) -> bool {
    begins_word(character) || is_mark(character)
}

/// Where the words of a text stand.
pub(super) fn words(text: &str) -> Vec<Range<usize>> {
    let mut spans: Vec<Range<usize>> = Vec::new();
    for (at, character) in text.char_indices().filter(|(_, character)| is_in_word(*character)) {
        let end = at + character.len_utf8();
        match spans.last_mut() {
            Some(word) if word.end == at => word.end = end,
            _ if begins_word(character) => spans.push(at..end),
            _ => {}
        }
    }
    spans
}

/// Whether the word at `span` is a part of one such as "isn't".
pub(super) fn is_contracted(text: &str, span: &Range<usize>) -> bool {
    const APOSTROPHES: [char; 2] = ['\'', '’'];
    text[..span.start].strip_suffix(APOSTROPHES).is_some_and(|before| before.ends_with(is_in_word))
        || text[span.end..].strip_prefix(APOSTROPHES).is_some_and(|after| after.starts_with(is_in_word))
}

#[cfg(test)]
mod tests {
    use super::Synonyms;

    #[test]
    fn an_entry_may_span_several_words() {
        let synonyms = Synonyms::parse("don't,never\nice cream,cake\ncream,milk\nfilm,movie").unwrap();
        let text = "don't, ice cream or cream? The film's films";
        let found: Vec<_> = synonyms.find(text).into_iter().map(|span| &text[span]).collect();
        assert_eq!(found, ["don't", "ice cream", "cream", "film"]);
        assert!(synonyms.check().is_ok() && Synonyms::parse("c++,rust").unwrap().check().is_err());
    }

    #[test]
    fn a_mark_belongs_to_the_letter_before_it() {
        let synonyms = Synonyms::parse("படம்,கதை\nநல,x\ngood,fine").unwrap();
        // The heart ends in a mark too, which selects its colour.
        let text = "இது நல்ல படம் \u{2764}\u{fe0f}good";
        let found: Vec<_> = synonyms.find(text).into_iter().map(|span| &text[span]).collect();
        assert_eq!(found, ["படம்", "good"]);
        assert!(synonyms.check().is_ok());
    }
}
