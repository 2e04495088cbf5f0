//! Templates: texts in which each `{N}` is a slot for N free tokens.

use crate::error::{Result, error};

#[derive(Debug, PartialEq)]
pub(super) struct Template {
    /// The text before each slot, and that after the last.
    pub literals: Vec<String>,
    /// The tokens in each slot.
    pub slots: Vec<usize>,
}

impl Template {
    pub fn parse(text: &str) -> Result<Self> {
        let mut template = Self { literals: Vec::new(), slots: Vec::new() };
        let mut literal = String::new();
        let mut rest = text;
        while let Some(at) = rest.find(['{', '}']) {
            literal.push_str(&rest[..at]);
            rest = &rest[at..];
            if let Some(after) = rest.strip_prefix("{{").or_else(|| rest.strip_prefix("}}")) {
                literal.push_str(&rest[..1]);
                rest = after;
                continue;
            }
            let (tokens, after) = slot(rest).ok_or_else(|| {
                let shown: String = rest.chars().take(12).collect();
                error!(Options, "the template has a brace that belongs to no slot, at {shown:?}")
                    .hint("{5} is a slot for 5 free tokens, and {{ and }} are braces")
            })?;
            template.literals.push(std::mem::take(&mut literal));
            template.slots.push(tokens);
            rest = after;
        }
        if template.slots.is_empty() {
            return Err(error!(Options, "the template has no slot").hint("write {5} where 5 free tokens should stand"));
        }
        template.literals.push(literal + rest);
        Ok(template)
    }

    /// The text with one of `free` in each slot.
    pub fn fill(&self, free: &[String]) -> String {
        let mut text = self.literals[0].clone();
        for (free, literal) in free.iter().zip(&self.literals[1..]) {
            text.push_str(free);
            text.push_str(literal);
        }
        text
    }
}

/// The size of the slot that `text` begins with, and what follows it.
fn slot(text: &str) -> Option<(usize, &str)> {
    let (digits, after) = text.strip_prefix('{')?.split_once('}')?;
    let is_number = !digits.is_empty() && digits.bytes().all(|digit| digit.is_ascii_digit());
    // A number that is too long to parse is past the limit on free tokens, like any large one.
    is_number.then(|| (digits.parse().unwrap_or(usize::MAX), after))
}

#[cfg(test)]
mod tests {
    use super::Template;

    #[test]
    fn doubled_braces_are_text_and_single_ones_are_slots() {
        let template = Template::parse("{{a}} é{{{3}}}{12}").unwrap();
        assert_eq!(template.slots, [3, 12]);
        assert_eq!(template.fill(&["X".into(), "Y".into()]), "{a} é{X}Y");
        for wrong in ["no slot", "{{3}}", "{}", "{3", "{3} }", "{x}", "{+3}"] {
            assert!(Template::parse(wrong).is_err(), "{wrong}");
        }
    }
}
