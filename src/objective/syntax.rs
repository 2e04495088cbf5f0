//! The parser of goals. It yields terms in postfix order, so that nothing later recurses.
//!
//! ```text
//! sum     = product {("+" | "-") product}
//! product = signed {("*" | "/") signed}
//! signed  = ("-" | "+") signed | indexed [("^" | "**") signed]
//! indexed = (number | name | name "(" sum {"," sum} ")" | "(" sum ")") {"[" index {"," index} "]"}
//! ```

use std::ops::Range;

use winnow::Parser;
use winnow::ascii::{digit0, digit1};
use winnow::combinator::{alt, delimited, not, opt, preceded, separated, terminated};
use winnow::error::EmptyError;
use winnow::token::{one_of, take_till, take_while};

use super::index::Index;
use crate::error::{Error, Result, ensure, error};

/// Bytes in a goal.
pub(crate) const LENGTH_LIMIT: usize = 1 << 20;
/// Brackets, signs and powers inside each other.
pub(crate) const NESTING_LIMIT: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Function {
    Sum,
    Mean,
    Max,
    Min,
    Abs,
    Relu,
    Sqrt,
    Exp,
    Log,
    Softmax,
    CrossEntropy,
    Margin,
    Mse,
    Cosine,
    Tv,
    Gram,
}

/// Each function with its name and its parameters.
const FUNCTIONS: [(Function, &str, &[&str]); 16] = [
    (Function::Sum, "sum", &["t"]),
    (Function::Mean, "mean", &["t"]),
    (Function::Max, "max", &["t"]),
    (Function::Min, "min", &["t"]),
    (Function::Abs, "abs", &["t"]),
    (Function::Relu, "relu", &["t"]),
    (Function::Sqrt, "sqrt", &["t"]),
    (Function::Exp, "exp", &["t"]),
    (Function::Log, "log", &["t"]),
    (Function::Softmax, "softmax", &["t"]),
    (Function::CrossEntropy, "cross_entropy", &["t", "labels"]),
    (Function::Margin, "margin", &["t", "labels"]),
    (Function::Mse, "mse", &["a", "b"]),
    (Function::Cosine, "cosine", &["a", "b"]),
    (Function::Tv, "tv", &["t"]),
    (Function::Gram, "gram", &["t"]),
];

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Kind {
    Number(f64),
    Name(String),
    Negate,
    /// One of `+ - * / ^`.
    Binary(char),
    Call(Function),
    Index(Vec<Index>),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Term {
    pub kind: Kind,
    /// Where the term's first operand starts in the list of terms. Its last operand ends just before the term.
    pub first: usize,
    /// Where the term stands in the text, with its operands.
    pub span: Range<usize>,
}

pub(super) fn parse(text: &str) -> Result<Vec<Term>> {
    ensure!(text.len() <= LENGTH_LIMIT, Limit, "the goal is too long: the limit is {LENGTH_LIMIT} bytes");
    let mut reader = Reader { text, rest: text, terms: Vec::new(), depth: 0 };
    reader.sum()?;
    if reader.rest.trim_start().is_empty() { Ok(reader.terms) } else { Err(reader.expected("an operator")) }
}

struct Reader<'t> {
    text: &'t str,
    rest: &'t str,
    terms: Vec<Term>,
    depth: usize,
}

/// The number of terms and of bytes before an expression.
type Start = (usize, usize);

impl<'t> Reader<'t> {
    fn sum(&mut self) -> Result<()> {
        self.chain(['+', '-'], |reader| reader.chain(['*', '/'], Self::signed))
    }

    fn chain(&mut self, operators: [char; 2], operand: fn(&mut Self) -> Result<()>) -> Result<()> {
        let start = self.start();
        operand(self)?;
        while let Some(operator) = self.take(one_of(operators)) {
            operand(self)?;
            self.push(Kind::Binary(operator), start);
        }
        Ok(())
    }

    /// Every cycle of the grammar passes through here.
    fn signed(&mut self) -> Result<()> {
        ensure!(self.depth <= NESTING_LIMIT, Limit, "the goal nests too deeply: the limit is {NESTING_LIMIT} levels");
        self.depth += 1;
        let start = self.start();
        if let Some(sign) = self.take(one_of(['-', '+'])) {
            self.signed()?;
            if sign == '-' {
                self.push(Kind::Negate, start);
            }
        } else {
            self.indexed()?;
            if self.take(alt(("^", "**"))).is_some() {
                self.signed()?;
                self.push(Kind::Binary('^'), start);
            }
        }
        self.depth -= 1;
        Ok(())
    }

    fn indexed(&mut self) -> Result<()> {
        let start = self.start();
        if self.take('(').is_some() {
            self.sum()?;
            self.close(')')?;
        } else if let Some(number) = self.take(number) {
            ensure!((number as f32).is_finite(), Goal, "the goal's number {number:e} is too large for float32");
            self.push(Kind::Number(number), start);
        } else if let Some(name) = self.take(terminated(word, spaced('('))) {
            self.call(name, start)?;
        } else if let Some(name) = self.take(alt((word, quoted('\''), quoted('"')))) {
            self.push(Kind::Name(name.into()), start);
        } else if self.rest.starts_with(['\'', '"']) {
            return Err(self.fault("the goal has a quote that is never closed"));
        } else {
            return Err(self.expected("a number, a name or `(`"));
        }
        while self.take('[').is_some() {
            let indices = self.take(terminated(separated(1.., index, spaced(',')), opt(spaced(','))));
            let indices = indices.ok_or_else(|| self.expected("an index such as `3`, `1:4`, `[0, 2]` or `...`"))?;
            self.close(']')?;
            self.push(Kind::Index(indices), start);
        }
        Ok(())
    }

    fn call(&mut self, name: &str, start: Start) -> Result<()> {
        let Some(&(function, _, parameters)) = FUNCTIONS.iter().find(|known| known.1 == name) else {
            let names = FUNCTIONS.map(|known| known.1);
            let guess = crate::model::suggestion(name, names.into_iter());
            let error = error!(Goal, "the goal calls `{}`, which is no function", excerpt(name));
            return Err(error.hint(format_args!("{guess}the functions are {}", names.join(", "))));
        };
        let mut given = 0;
        while given == 0 || self.take(',').is_some() {
            self.sum()?;
            given += 1;
        }
        self.close(')')?;
        let (wanted, usage) = (parameters.len(), parameters.join(", "));
        ensure!(given == wanted, Goal, "`{name}({usage})` takes {wanted} argument(s), but the goal gives it {given}");
        self.push(Kind::Call(function), start);
        Ok(())
    }

    /// Consumes blanks and `token` if that comes next, and else nothing.
    fn take<T>(&mut self, token: impl Parser<&'t str, T, EmptyError>) -> Option<T> {
        opt(spaced(token)).parse_next(&mut self.rest).ok().flatten()
    }

    fn close(&mut self, bracket: char) -> Result<()> {
        self.take(bracket).map(drop).ok_or_else(|| self.expected(&format!("`{bracket}`")))
    }

    fn start(&mut self) -> Start {
        self.rest = self.rest.trim_start();
        (self.terms.len(), self.text.len() - self.rest.len())
    }

    fn push(&mut self, kind: Kind, (first, from): Start) {
        self.terms.push(Term { kind, first, span: from..self.text.len() - self.rest.len() });
    }

    fn expected(&self, what: &str) -> Error {
        match self.rest.trim_start().chars().next() {
            None => self.fault(&format!("the goal ends where {what} should come")),
            Some(found @ (':' | '/' | '.')) => self.fault(&format!(
                "the goal has `{found}` where {what} should come; a name such as 'dense/BiasAdd:0' needs quotes"
            )),
            // Pasted text may hold a look-alike, or a character that cannot be seen.
            Some(found) if !found.is_ascii_graphic() => {
                self.fault(&format!("the goal has `{found}` (U+{:04X}) where {what} should come", u32::from(found)))
            }
            Some(found) => self.fault(&format!("the goal has `{found}` where {what} should come")),
        }
    }

    /// An error that shows the text around the place that the reader has reached.
    fn fault(&self, message: &str) -> Error {
        let (before, after) = self.text.split_at(self.text.len() - self.rest.trim_start().len());
        let shown = before.chars().count().min(40);
        let before = before.chars().skip(before.chars().count() - shown);
        let line: String =
            before.chain(after.chars().take(40)).map(|c| if c.is_whitespace() { ' ' } else { c }).collect();
        error!(Goal, "{message}").hint(format_args!("{line}\n  {:shown$}^", ""))
    }
}

/// The start of a text that may be too long for a message.
pub(super) fn excerpt(text: &str) -> String {
    text.char_indices().nth(80).map_or(text.into(), |(end, _)| format!("{}…", &text[..end]))
}

type Token<T> = Result<T, EmptyError>;

fn spaced<'t, T>(token: impl Parser<&'t str, T, EmptyError>) -> impl Parser<&'t str, T, EmptyError> {
    preceded(take_while(0.., char::is_whitespace), token)
}

fn word<'t>(text: &mut &'t str) -> Token<&'t str> {
    let first = one_of(|c: char| c.is_alphabetic() || c == '_');
    (first, take_while(0.., |c: char| c.is_alphanumeric() || c == '_' || c == '.')).take().parse_next(text)
}

fn quoted<'t>(quote: char) -> impl Parser<&'t str, &'t str, EmptyError> {
    delimited(quote, take_till(0.., quote), quote)
}

/// Unlike winnow's `float`, it leaves names such as `inference` alone.
fn number(text: &mut &str) -> Token<f64> {
    let digits = alt(((digit1, opt(('.', digit0))).void(), ('.', digit1).void()));
    (digits, opt((one_of(['e', 'E']), opt(one_of(['+', '-'])), digit1))).take().parse_to().parse_next(text)
}

fn integer(text: &mut &str) -> Token<i64> {
    spaced(terminated((opt(one_of(['+', '-'])), digit1).take(), not('.')).parse_to()).parse_next(text)
}

fn index(text: &mut &str) -> Token<Index> {
    let slice = (opt(integer), spaced(':'), opt(integer), opt(preceded(spaced(':'), opt(integer))));
    spaced(alt((
        "...".value(Index::Rest),
        "None".value(Index::NewAxis),
        delimited('[', separated(1.., integer, spaced(',')), spaced(']')).map(Index::List),
        slice.map(|(start, _, stop, step)| Index::Slice { start, stop, step: step.flatten().unwrap_or(1) }),
        integer.map(Index::At),
    )))
    .parse_next(text)
}
