//! The parser of goals. It yields terms in postfix order, so that nothing later recurses.
//!
//! ```text
//! expression = sum [("<" | "<=" | ">" | ">=" | "==" | "!=") sum]
//! sum        = product {("+" | "-") product}
//! product    = signed {("*" | "/" | "@") signed}
//! signed     = ("-" | "+") signed | indexed [("^" | "**") signed]
//! indexed    = (number | name | call | list | "(" expression ")") {"[" index {"," index} "]"}
//! call       = name "(" expression {"," expression} ["," axes] {"," keyword "=" value} ")"
//! list       = "[" expression {"," expression} "]"
//! ```

use std::ops::Range;

use winnow::Parser;
use winnow::ascii::{digit0, digit1};
use winnow::combinator::{alt, delimited, not, opt, peek, preceded, separated, terminated};
use winnow::error::EmptyError;
use winnow::token::{any, one_of, take_till, take_while};

use super::index::Index;
use super::signatures::{Call, Function, Keyword, SIGNATURES, Signature};
use crate::error::{Error, Result, ensure, error, excerpt};

/// Bytes in a goal.
pub(crate) const LENGTH_LIMIT: usize = 1 << 20;
/// Brackets, signs and powers inside each other.
pub(crate) const NESTING_LIMIT: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    MatMul,
    Power,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Equal,
    NotEqual,
}

/// Operators that bind equally tightly. A sign comes before any that it starts with.
type Level = &'static [(&'static str, Operator)];

const PRODUCTS: Level = &[("*", Operator::Multiply), ("/", Operator::Divide), ("@", Operator::MatMul)];
const SUMS: Level = &[("+", Operator::Add), ("-", Operator::Subtract)];
const COMPARISONS: Level = &[
    ("<=", Operator::LessOrEqual),
    ("<", Operator::Less),
    (">=", Operator::GreaterOrEqual),
    (">", Operator::Greater),
    ("==", Operator::Equal),
    ("!=", Operator::NotEqual),
];

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Kind {
    Number(f64),
    Name(String),
    Negate,
    Binary(Operator),
    Call(Call),
    Index(Vec<Index>),
    /// A list of this many items.
    List(usize),
}

impl Kind {
    /// How many of the values before it the term takes.
    pub fn operands(&self) -> usize {
        match self {
            Self::Number(_) | Self::Name(_) => 0,
            Self::Negate | Self::Index(_) => 1,
            Self::Binary(_) => 2,
            Self::Call(call) => call.signature.tensors.len(),
            Self::List(items) => *items,
        }
    }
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
    reader.expression()?;
    if reader.rest.trim_start().is_empty() { Ok(reader.terms) } else { Err(reader.expected("an operator")) }
}

/// The indices in each pair of brackets of a text such as `[:, -1][0]`, if that is all it holds.
pub(super) fn parse_indices(mut text: &str) -> Option<Vec<Vec<Index>>> {
    let mut groups = Vec::new();
    while !text.trim_start().is_empty() {
        groups.push(delimited(spaced('['), indices, spaced(']')).parse_next(&mut text).ok()?);
    }
    Some(groups)
}

/// The name and the expression of `NAME = EXPRESSION`.
pub(super) fn split_assignment(mut text: &str) -> Option<(&str, &str)> {
    let name = spaced(alt((word, quoted('\''), quoted('"'))));
    let name = terminated(name, (spaced('='), not('='))).parse_next(&mut text).ok()?;
    Some((name, text))
}

/// A call of `token` or `tokens` in a goal.
pub(super) struct TokenCall<'t> {
    pub before: &'t str,
    pub is_list: bool,
    /// What stands between its quotes.
    pub text: &'t str,
    pub after: &'t str,
}

/// The first such call in `goal`.
pub(super) fn next_token_call(goal: &str) -> Option<TokenCall<'_>> {
    let quotation = || alt((quoted('\''), quoted('"')));
    let name = || alt(("tokens".value(true), "token".value(false)));
    let mut rest = goal;
    loop {
        let before = &goal[..goal.len() - rest.len()];
        let mut call = opt((name(), delimited(spaced('('), spaced(quotation()), spaced(')'))));
        if let Ok(Some((is_list, text))) = call.parse_next(&mut rest) {
            return Some(TokenCall { before, is_list, text, after: rest });
        }
        // Names are passed over whole, since one may hold or end in `token`.
        alt((word.void(), quotation().void(), any.void())).parse_next(&mut rest).ok()?;
    }
}

struct Reader<'t> {
    text: &'t str,
    rest: &'t str,
    terms: Vec<Term>,
    depth: usize,
}

/// Where an expression begins.
#[derive(Clone, Copy)]
struct Mark {
    term: usize,
    byte: usize,
}

impl<'t> Reader<'t> {
    fn expression(&mut self) -> Result<()> {
        let mark = self.mark();
        self.sum()?;
        if let Some(operator) = self.operator(COMPARISONS) {
            self.sum()?;
            self.push(Kind::Binary(operator), mark);
            if self.operator(COMPARISONS).is_some() {
                return Err(self.fault("the goal chains two comparisons; write `a < b < c` as two conditions, or in a goal as `(a < b) * (b < c)`"));
            }
        }
        Ok(())
    }

    fn sum(&mut self) -> Result<()> {
        self.chain(SUMS, |reader| reader.chain(PRODUCTS, Self::signed))
    }

    fn chain(&mut self, level: Level, operand: fn(&mut Self) -> Result<()>) -> Result<()> {
        let mark = self.mark();
        operand(self)?;
        while let Some(operator) = self.operator(level) {
            operand(self)?;
            self.push(Kind::Binary(operator), mark);
        }
        Ok(())
    }

    fn operator(&mut self, level: Level) -> Option<Operator> {
        level.iter().find_map(|&(sign, operator)| self.take(sign).map(|_| operator))
    }

    /// Every cycle of the grammar passes through here.
    fn signed(&mut self) -> Result<()> {
        ensure!(self.depth <= NESTING_LIMIT, Limit, "the goal nests too deeply: the limit is {NESTING_LIMIT} levels");
        self.depth += 1;
        let mark = self.mark();
        if let Some(sign) = self.take(one_of(['-', '+'])) {
            self.signed()?;
            if sign == '-' {
                self.push(Kind::Negate, mark);
            }
        } else {
            self.indexed()?;
            if self.take(alt(("^", "**"))).is_some() {
                self.signed()?;
                self.push(Kind::Binary(Operator::Power), mark);
            }
        }
        self.depth -= 1;
        Ok(())
    }

    fn indexed(&mut self) -> Result<()> {
        let mark = self.mark();
        if self.take('(').is_some() {
            self.expression()?;
            self.close(')')?;
        } else if self.take('[').is_some() {
            self.list(mark)?;
        } else if let Some(number) = self.take(number) {
            ensure!((number as f32).is_finite(), Goal, "the goal's number {number:e} is too large for float32");
            self.push(Kind::Number(number), mark);
        } else if let Some(name) = self.take(terminated(word, spaced('('))) {
            self.call(name, mark)?;
        } else if let Some(name) = self.take(alt((word, quoted('\''), quoted('"')))) {
            self.push(Kind::Name(name.into()), mark);
        } else if self.rest.starts_with(['\'', '"']) {
            return Err(self.fault("the goal has a quote that is never closed"));
        } else {
            return Err(self.expected("a number, a name or `(`"));
        }
        while self.take('[').is_some() {
            let indices = self.take(indices);
            let indices = indices.ok_or_else(|| self.expected("an index such as `3`, `1:4`, `[0, 2]` or `...`"))?;
            self.close(']')?;
            self.push(Kind::Index(indices), mark);
        }
        Ok(())
    }

    fn list(&mut self, mark: Mark) -> Result<()> {
        let mut items = 0;
        loop {
            self.expression()?;
            items += 1;
            if self.take(',').is_none() || self.rest.trim_start().starts_with(']') {
                break;
            }
        }
        self.close(']')?;
        self.push(Kind::List(items), mark);
        Ok(())
    }

    fn call(&mut self, name: &str, mark: Mark) -> Result<()> {
        let Some(signature) = SIGNATURES.iter().find(|known| known.name == name) else {
            ensure!(!matches!(name, "token" | "tokens"), Goal, "`{name}` takes one text in quotes, for a text model");
            let names: Vec<_> = SIGNATURES.iter().map(|known| known.name).collect();
            let guess = crate::model::suggestion(name, names.iter().copied());
            let error = error!(Goal, "the goal calls `{}`, which is no function", excerpt(name));
            return Err(error.hint(format_args!("{guess}the functions are {}", names.join(", "))));
        };
        let wanted = signature.tensors.len();
        for given in 0..wanted {
            if given > 0 && self.take(',').is_none() {
                self.close(')')?;
                let usage = signature.usage();
                return Err(error!(Goal, "`{usage}` takes {wanted} argument(s), but the goal gives it {given}"));
            }
            self.expression()?;
        }
        let mut call = Call::new(signature);
        let mut given = Vec::new();
        while self.take(',').is_some() {
            let keyword = self.keyword(&mut call, given.is_empty())?;
            ensure!(!given.contains(&keyword), Goal, "the goal gives `{name}` its `{}` twice", keyword.names()[0]);
            given.push(keyword);
        }
        self.close(')')?;
        if let Some(lacking) = signature.keywords.iter().find(|known| known.is_required() && !given.contains(known)) {
            return Err(error!(Goal, "`{}` needs its `{}`", signature.usage(), lacking.names()[0]));
        }
        self.push(Kind::Call(call), mark);
        Ok(())
    }

    /// Reads one keyword and its value into `call`. The axes need no keyword if they come `first`.
    fn keyword(&mut self, call: &mut Call, first: bool) -> Result<Keyword> {
        let signature = call.signature;
        let Some(name) = self.take(terminated(word, (spaced('='), not('=')))) else {
            if let Some(&keyword) = signature.keywords.first().filter(|keyword| first && keyword.is_required()) {
                call.axes = Some(self.value(alt((integers, axes)), "whole numbers such as `(2, 3)`")?);
                return Ok(keyword);
            }
            let may_be_axes = first && signature.keywords.contains(&Keyword::Axis);
            let bare = may_be_axes.then(|| self.take(terminated(axes, peek(spaced(one_of([',', ')']))))));
            call.axes = Some(bare.flatten().ok_or_else(|| self.surplus(signature))?);
            call.bare_axes = true;
            return Ok(Keyword::Axis);
        };
        let known = signature.keywords.iter().find(|keyword| keyword.names().contains(&name));
        let keyword = *known.ok_or_else(|| error!(Goal, "`{}` takes no `{}`", signature.usage(), excerpt(name)))?;
        match keyword {
            Keyword::Axis => call.axes = Some(self.value(axes, "an axis such as `1`, `-1` or `(2, 3)`")?),
            Keyword::Size | Keyword::Shape | Keyword::Axes => {
                call.axes = Some(self.value(axes, "whole numbers such as `(2, 3)`")?)
            }
            Keyword::IgnoreIndex => call.ignore_index = Some(self.value(integer, "a label such as `-100`")? as f64),
            Keyword::KeepDims => call.keep_dims = self.value(truth, "`true` or `false`")?,
            Keyword::Ddof => call.ddof = self.value(number, "a number")?,
            Keyword::Order => {
                call.order = self.value(alt((number, "inf".value(f64::INFINITY))), "a number or `inf`")?
            }
        }
        Ok(keyword)
    }

    /// The error for an argument that a function has no place for.
    fn surplus(&self, signature: &Signature) -> Error {
        let other = match signature.function {
            Function::Max | Function::Min => "; `maximum(a, b)` and `minimum(a, b)` compare two tensors",
            _ => "",
        };
        self.fault(&format!(
            "`{}` takes {} argument(s), and has no place for this one{other}",
            signature.usage(),
            signature.tensors.len()
        ))
    }

    fn value<T>(&mut self, token: impl Parser<&'t str, T, EmptyError>, what: &str) -> Result<T> {
        self.take(token).ok_or_else(|| self.expected(what))
    }

    /// Consumes blanks and `token` if that comes next, and else nothing.
    fn take<T>(&mut self, token: impl Parser<&'t str, T, EmptyError>) -> Option<T> {
        opt(spaced(token)).parse_next(&mut self.rest).ok().flatten()
    }

    fn close(&mut self, bracket: char) -> Result<()> {
        self.take(bracket).map(drop).ok_or_else(|| self.expected(&format!("`{bracket}`")))
    }

    fn mark(&mut self) -> Mark {
        self.rest = self.rest.trim_start();
        Mark { term: self.terms.len(), byte: self.text.len() - self.rest.len() }
    }

    fn push(&mut self, kind: Kind, mark: Mark) {
        self.terms.push(Term { kind, first: mark.term, span: mark.byte..self.text.len() - self.rest.len() });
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

fn truth(text: &mut &str) -> Token<bool> {
    alt((alt(("true", "True", "1")).value(true), alt(("false", "False", "0")).value(false))).parse_next(text)
}

fn integers(text: &mut &str) -> Token<Vec<i64>> {
    terminated(separated(1.., integer, spaced(',')), opt(spaced(','))).parse_next(text)
}

fn axes(text: &mut &str) -> Token<Vec<i64>> {
    let one = integer.map(|axis| vec![axis]);
    alt((one, delimited('(', integers, spaced(')')), delimited('[', integers, spaced(']')))).parse_next(text)
}

fn indices(text: &mut &str) -> Token<Vec<Index>> {
    terminated(separated(1.., index, spaced(',')), opt(spaced(','))).parse_next(text)
}

fn index(text: &mut &str) -> Token<Index> {
    let slice = (opt(integer), spaced(':'), opt(integer), opt(preceded(spaced(':'), opt(integer))));
    spaced(alt((
        "...".value(Index::Rest),
        "None".value(Index::NewAxis),
        delimited('[', integers, spaced(']')).map(Index::List),
        slice.map(|(start, _, stop, step)| Index::Slice { start, stop, step: step.flatten().unwrap_or(1) }),
        integer.map(Index::At),
    )))
    .parse_next(text)
}
