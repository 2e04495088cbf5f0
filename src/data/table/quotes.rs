//! Quotation marks that the CSV reader would take without complaint, and lose cells or whole lines over.

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Quoting {
    /// They enclose cells, and a line in which they do not is refused.
    Strict,
    /// Nothing is refused, since the separator is only being tried.
    Lenient,
    /// They are characters like any other.
    Literal,
}

#[derive(Clone, Copy, PartialEq)]
enum Within {
    Start,
    PlainCell,
    QuotedCell,
    /// Just after a mark that ends its cell, unless a second one follows.
    Closed,
    Padding,
}

/// Whether a cell of this `record` begins with a quotation mark, and does not end with the one that closes it.
pub(super) fn has_stray_quote(record: &[u8], separator: u8) -> bool {
    let mut within = Within::Start;
    for &byte in record {
        within = match (within, byte) {
            (Within::QuotedCell, b'"') => Within::Closed,
            (Within::QuotedCell, _) | (Within::Start | Within::Closed, b'"') => Within::QuotedCell,
            _ if [separator, b'\r', b'\n'].contains(&byte) => Within::Start,
            (Within::Closed | Within::Padding, b' ' | b'\t') => Within::Padding,
            (Within::Closed | Within::Padding, _) => return true,
            (Within::Start | Within::PlainCell, _) => Within::PlainCell,
        };
    }
    within == Within::QuotedCell
}
