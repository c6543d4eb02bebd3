//! Turns the text of a path into steps.

use serde_json::Value;

use super::{Comparison, Error, Key, MAX_LENGTH, MAX_STEPS, Operand, Selector, Step};

/// The characters that end a bare name. It may hold others, such as the `/` and `-` of a label.
const NAME_ENDS: &str = ".,[]{}()$@*=!<>'\"";

/// Longer symbols come before their prefixes.
const COMPARISONS: [(&str, Comparison); 6] = [
    ("==", Comparison::Equal),
    ("!=", Comparison::NotEqual),
    ("<=", Comparison::LessOrEqual),
    (">=", Comparison::GreaterOrEqual),
    ("<", Comparison::Less),
    (">", Comparison::Greater),
];

pub(super) fn steps(text: &str) -> Result<Vec<Step>, Error> {
    if text.len() > MAX_LENGTH {
        return Err(Error::TooLong);
    }
    let mut parser = Parser { text, rest: text };
    let braced = parser.token("{");
    let steps = parser.path()?;
    if braced {
        parser.require("}", "`}`")?;
    }
    parser.skip_spaces();
    if !parser.rest.is_empty() {
        return Err(parser.expected("`.`, `[` or the end of the path"));
    }
    let size = |step: &Step| match step {
        Step::Children(selectors) => selectors.len(),
        Step::Descend => 1,
    };
    if steps.iter().map(size).sum::<usize>() > MAX_STEPS {
        return Err(Error::TooManySteps);
    }
    Ok(steps)
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn path(&mut self) -> Result<Vec<Step>, Error> {
        self.skip_spaces();
        let mut steps = Vec::new();
        let rooted = self.eat("$") || self.eat("@");
        if !rooted && !self.rest.starts_with(['.', '[']) {
            steps.push(self.member()?);
        }
        loop {
            if self.eat("[") {
                steps.push(self.union()?);
                continue;
            }
            if self.eat("..") {
                steps.push(Step::Descend);
            } else if !self.eat(".") {
                return Ok(steps);
            }
            let whole_object = steps.is_empty() && matches!(self.rest.trim(), "" | "}");
            if !whole_object && !self.rest.starts_with('[') {
                steps.push(self.member()?);
            }
        }
    }

    fn member(&mut self) -> Result<Step, Error> {
        let selector = if self.eat("*") {
            Selector::All
        } else {
            Selector::Key(Key::Field(self.name()?))
        };
        Ok(Step::Children(vec![selector]))
    }

    fn union(&mut self) -> Result<Step, Error> {
        let mut selectors = vec![self.selector()?];
        while self.token(",") {
            selectors.push(self.selector()?);
        }
        self.require("]", "`]`")?;
        Ok(Step::Children(selectors))
    }

    fn selector(&mut self) -> Result<Selector, Error> {
        if self.token("*") {
            return Ok(Selector::All);
        }
        if self.token("?") {
            return self.filter();
        }
        if let Some(name) = self.quoted()? {
            return Ok(Selector::Key(Key::Field(name)));
        }
        let start = self.integer()?;
        if !self.token(":") {
            let index =
                start.ok_or_else(|| self.expected("an index, a quoted name, `*` or `?`"))?;
            return Ok(Selector::Key(Key::Index(index)));
        }
        let end = self.integer()?;
        let stride = if self.token(":") {
            self.integer()?
        } else {
            None
        };
        match usize::try_from(stride.unwrap_or(1)) {
            Ok(stride @ 1..) => Ok(Selector::Slice { start, end, stride }),
            _ => Err(self.expected("a step above zero")),
        }
    }

    fn filter(&mut self) -> Result<Selector, Error> {
        self.require("(", "`(`")?;
        let left = self.operand()?;
        let test = match COMPARISONS.iter().find(|(symbol, _)| self.token(symbol)) {
            Some((_, comparison)) => Some((*comparison, self.operand()?)),
            None if matches!(left, Operand::Relative(_)) => None,
            None => return Err(self.expected("a comparison")),
        };
        self.require(")", "`)` after one comparison")?;
        Ok(Selector::Filter(left, test))
    }

    fn operand(&mut self) -> Result<Operand, Error> {
        if self.token("@") {
            return self.keys().map(Operand::Relative);
        }
        if let Some(text) = self.quoted()? {
            return Ok(Operand::Literal(Value::String(text)));
        }
        let error = self.expected("`@`, a quoted string, a number or a boolean");
        let word = self.take_while(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
        word.parse().map(Operand::Literal).map_err(|_| error)
    }

    fn keys(&mut self) -> Result<Vec<Key>, Error> {
        let mut keys = Vec::new();
        loop {
            if self.eat(".") {
                keys.push(Key::Field(self.name()?));
            } else if self.eat("[") {
                let key = match self.quoted()? {
                    Some(name) => Some(Key::Field(name)),
                    None => self.integer()?.map(Key::Index),
                };
                keys.push(key.ok_or_else(|| self.expected("an index or a quoted name"))?);
                self.require("]", "`]`")?;
            } else {
                return Ok(keys);
            }
        }
    }

    fn name(&mut self) -> Result<String, Error> {
        let name = self.unescape_until(|c| c.is_whitespace() || NAME_ENDS.contains(c))?;
        if name.is_empty() {
            return Err(self.expected("a field name"));
        }
        Ok(name)
    }

    fn quoted(&mut self) -> Result<Option<String>, Error> {
        let Some(quote) = ["'", "\""].into_iter().find(|quote| self.token(quote)) else {
            return Ok(None);
        };
        let text = self.unescape_until(|c| quote.contains(c))?;
        self.require(quote, "a closing quote")?;
        Ok(Some(text))
    }

    /// Reads up to a character that `ends` accepts. A backslash escapes the character after it.
    fn unescape_until(&mut self, ends: impl Fn(char) -> bool) -> Result<String, Error> {
        let mut text = String::new();
        loop {
            text.push_str(self.take_while(|c| c != '\\' && !ends(c)));
            if !self.eat("\\") {
                return Ok(text);
            }
            let mut chars = self.rest.chars();
            text.push(chars.next().ok_or_else(|| self.expected("a character"))?);
            self.rest = chars.as_str();
        }
    }

    fn integer(&mut self) -> Result<Option<i64>, Error> {
        self.skip_spaces();
        let error = self.expected("an integer");
        match self.take_while(|c| c == '-' || c.is_ascii_digit()) {
            "" => Ok(None),
            digits => digits.parse().map(Some).map_err(|_| error),
        }
    }

    fn take_while(&mut self, keep: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest.trim_start_matches(keep);
        let taken = self.rest.strip_suffix(rest).unwrap_or_default();
        self.rest = rest;
        taken
    }

    fn eat(&mut self, symbol: &str) -> bool {
        let rest = self.rest.strip_prefix(symbol);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    /// Like `eat`, but skips spaces first.
    fn token(&mut self, symbol: &str) -> bool {
        self.skip_spaces();
        self.eat(symbol)
    }

    fn require(&mut self, symbol: &str, expected: &'static str) -> Result<(), Error> {
        if self.token(symbol) {
            Ok(())
        } else {
            Err(self.expected(expected))
        }
    }

    fn skip_spaces(&mut self) {
        self.rest = self.rest.trim_start();
    }

    fn expected(&self, expected: &'static str) -> Error {
        let read = self.text.strip_suffix(self.rest).unwrap_or_default();
        let position = read.chars().count() + 1;
        Error::Syntax { expected, position }
    }
}
