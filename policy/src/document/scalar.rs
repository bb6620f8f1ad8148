//! Typed values of a field, spelt as Kubernetes' YAML 1.1 reader takes them.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use jiff::SignedDuration;

use super::wording::{did_you_mean, join, quoted};
use super::{Field, Style, Value};
use crate::Name;
use crate::selector::is_qualified_name;

impl<'a> Field<'a> {
    /// An empty string reads as absent, as it does in Go.
    pub fn string(&self) -> Option<&'a str> {
        self.scalar("a string").map(|(text, _)| text).filter(|text| !text.is_empty())
    }

    pub fn owned_string(&self) -> Option<String> {
        self.string().map(str::to_owned)
    }

    /// A label key or a resource name, which must be there.
    pub fn qualified_name(&self) -> Option<Name> {
        let text = self.required().string()?;
        if !is_qualified_name(text) {
            self.error(format!("{} is not a valid name, such as example.com/rack", quoted(text)));
            return None;
        }
        Some(text.into())
    }

    pub fn qualified_names(&self) -> Vec<Name> {
        self.items().iter().filter_map(Field::qualified_name).collect()
    }

    pub fn one_of<T: Copy>(&self, choices: &[(&str, T)]) -> Option<T> {
        let text = self.string()?;
        let found = choices.iter().find(|(name, _)| *name == text);
        if found.is_none() {
            let names = || choices.iter().map(|(name, _)| *name);
            let hint = did_you_mean(text, names());
            self.error(format!("{} is not one of {}{hint}", quoted(text), join(names())));
        }
        found.map(|(_, value)| *value)
    }

    pub fn boolean(&self) -> Option<bool> {
        self.unquoted("true or false", |text| match &*text.to_ascii_lowercase() {
            "true" | "yes" | "y" | "on" => Some(true),
            "false" | "no" | "n" | "off" => Some(false),
            _ => None,
        })
    }

    pub fn integer<T>(&self, range: RangeInclusive<T>) -> Option<T>
    where
        T: TryFrom<i128> + PartialOrd + Display,
    {
        self.integer_as("a whole number", range)
    }

    /// A whole number, for which an error says what was `expected`.
    pub fn integer_as<T>(&self, expected: &str, range: RangeInclusive<T>) -> Option<T>
    where
        T: TryFrom<i128> + PartialOrd + Display,
    {
        let number = self.unquoted(expected, parse_integer)?;
        let value = T::try_from(number).ok().filter(|value| range.contains(value));
        if value.is_none() {
            self.error(format!("must be from {} to {}, not {number}", range.start(), range.end()));
        }
        value
    }

    pub fn number(&self) -> Option<f32> {
        self.unquoted("a number", |text| {
            let whole = parse_integer(text).map(|number| number as f32);
            whole.or_else(|| text.parse().ok()).filter(|number| number.is_finite())
        })
    }

    /// A Go duration that is not negative.
    pub fn duration(&self) -> Option<Duration> {
        const EXPECTED: &str = "a duration, such as 500ms, 15s or 1m30s";
        let (text, _) = self.scalar(EXPECTED)?;
        let signed = if text == "0" { Ok(SignedDuration::ZERO) } else { text.parse() };
        let nanos = signed.ok().and_then(|it: SignedDuration| i64::try_from(it.as_nanos()).ok());
        match nanos.map(u64::try_from) {
            Some(Ok(nanos)) => return Some(Duration::from_nanos(nanos)),
            Some(Err(_)) => self.error("must not be negative"),
            None => self.error(format!("must be {EXPECTED}, not {}", quoted(text))),
        }
        None
    }

    fn unquoted<T>(&self, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
        let (text, style) = self.scalar(expected)?;
        match parse(text) {
            Some(value) if style == Style::Plain => return Some(value),
            Some(_) => self.error(format!("must be {expected}, not a string; remove the quotes")),
            None => self.error(format!("must be {expected}, not {}", quoted(text))),
        }
        None
    }

    fn scalar(&self, expected: &str) -> Option<(&'a str, Style)> {
        let node = self.node.filter(|_| !self.report().is_overwhelmed())?;
        let Value::Scalar { text, style } = &node.value else {
            self.mismatch(expected);
            return None;
        };
        Some((text, *style))
    }
}

/// Takes `0x10`, the octal `010`, `1_000`, and a float with no fraction, such as `3e+10`.
fn parse_integer(text: &str) -> Option<i128> {
    let text = text.replace('_', "");
    let prefixes = [("0x", 16), ("0b", 2), ("0o", 8), ("0", 8), ("", 10)];
    let exact = prefixes
        .iter()
        .find_map(|&(prefix, radix)| i128::from_str_radix(text.strip_prefix(prefix)?, radix).ok());
    exact.or_else(|| text.parse().ok().filter(|it: &f64| it.fract() == 0.0).map(|it| it as i128))
}
