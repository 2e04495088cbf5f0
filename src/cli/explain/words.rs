//! The explanation of a text: as coloured words in the terminal, and as a page.

use std::io::{IsTerminal, Write};

use minijinja::{Environment, Value, context};

use crate::Tokenized;
use crate::cli::terminal::{self, number};
use crate::error::{Result, error};
use crate::explain::Explanation;

/// The backgrounds of the token that speaks most for the class, and most against it.
const FOR: [f32; 3] = [250.0, 130.0, 50.0];
const AGAINST: [f32; 3] = [90.0, 160.0, 250.0];

pub(super) struct Words(Vec<Word>);

struct Word {
    token: String,
    /// What is shown for it.
    piece: String,
    score: f32,
    colour: [u8; 3],
}

impl Words {
    pub fn new(text: Tokenized, explanation: &Explanation) -> Self {
        let largest =
            explanation.token_scores.iter().fold(f32::MIN_POSITIVE, |largest, score| score.abs().max(largest));
        let word = |((token, piece), &score): ((String, String), &f32)| {
            let full = if score > 0.0 { FOR } else { AGAINST };
            let colour = full.map(|level| (255.0 + (level - 255.0) * score.abs() / largest) as u8);
            Word { piece: if piece.is_empty() { format!(" {token} ") } else { piece }, token, score, colour }
        };
        Self(text.tokens.into_iter().zip(text.pieces).zip(&explanation.token_scores).map(word).collect())
    }

    /// The text in colour, if a terminal shows it, and the `top` tokens by the size of their scores.
    pub fn print(&self, top: usize) -> Result<()> {
        let mut out = std::io::stdout();
        if out.is_terminal() && std::env::var_os("NO_COLOR").is_none() {
            let painted = |Word { piece, colour: [red, green, blue], .. }: &Word| {
                format!("\x1b[30;48;2;{red};{green};{blue}m{}\x1b[0m", terminal::printable(piece))
            };
            let line: String = self.0.iter().map(painted).collect();
            writeln!(out, "{line}").map_err(|cause| error!(File, "the output cannot be written: {cause}"))?;
        }
        let mut words: Vec<_> = self.0.iter().collect();
        words.sort_by(|a, b| b.score.abs().total_cmp(&a.score.abs()));
        words
            .iter()
            .take(top)
            .try_for_each(|word| terminal::print(format_args!("{:>14}  {}", number(word.score), word.token)))
    }

    /// The template's name makes it escape every value.
    pub fn page(&self, summary: &str) -> Result<String> {
        let word = |word: &Word| {
            let [red, green, blue] = word.colour;
            context! { piece => word.piece.clone(), token => word.token.clone(), score => number(word.score), red, green, blue }
        };
        let values = context! { summary, words => self.0.iter().map(word).collect::<Vec<Value>>() };
        let page = Environment::new().render_named_str("words.html", include_str!("words.html"), values);
        page.map_err(|cause| error!(File, "the page cannot be made: {cause}"))
    }
}
