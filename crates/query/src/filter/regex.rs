//! Regular expressions, run by PCRE2 as MongoDB's are.

use bson::raw::RawBsonRef;
use pcre2::bytes::RegexBuilder;
use shardine_wire::{Result, bail, error};

/// PCRE2's default of 32 KB is too little to repeat a group over a long string.
const JIT_STACK_BYTES_MAX: usize = 8 * 1024 * 1024;

#[derive(Debug)]
pub(crate) struct Regex {
    compiled: pcre2::bytes::Regex,
    options: String,
}

impl Regex {
    pub fn new(pattern: &str, options: &str) -> Result<Regex> {
        if pattern.contains('\0') {
            bail!(BadValue, "a regular expression cannot contain a NUL byte");
        }
        let mut builder = RegexBuilder::new();
        builder.utf(true).jit_if_available(true).max_jit_stack_size(Some(JIT_STACK_BYTES_MAX));
        for option in options.chars() {
            match option {
                'i' => builder.caseless(true),
                'm' => builder.multi_line(true),
                's' => builder.dotall(true),
                'x' => builder.extended(true),
                'u' => continue,
                _ => bail!(51108, "'{option}' is not an option of regular expressions"),
            };
        }
        let compiled = builder.build(pattern).map_err(|cause| error!(51091, "invalid regular expression: {cause}"))?;
        Ok(Regex { compiled, options: options.to_owned() })
    }

    pub fn compiled(&self) -> &pcre2::bytes::Regex {
        &self.compiled
    }

    /// Matches text, and a stored regular expression that is spelled as this one is.
    pub fn matches(&self, value: RawBsonRef) -> Result<bool> {
        match value {
            RawBsonRef::String(text) | RawBsonRef::Symbol(text) => {
                self.compiled.is_match(text.as_bytes()).map_err(|cause| error!(51156, "{cause}"))
            }
            RawBsonRef::RegularExpression(stored) => {
                Ok(stored.pattern == self.compiled.as_str() && stored.options == self.options.as_str())
            }
            _ => Ok(false),
        }
    }

    /// What every matching string starts with. It errs toward the empty string.
    pub fn literal_prefix(&self) -> String {
        let pattern = self.compiled.as_str();
        let anchored =
            pattern.strip_prefix("\\A").or(pattern.strip_prefix('^').filter(|_| !self.options.contains('m')));
        let mut prefix = String::new();
        let Some(anchored) = anchored.filter(|_| !self.options.contains(['i', 'x']) && !pattern.contains('|')) else {
            return prefix;
        };
        let mut characters = anchored.chars();
        while let Some(character) = characters.next() {
            // These may be, or hide, a quantifier that makes the last character optional.
            let hides_quantifier = character == '(' && characters.as_str().starts_with("?#")
                || character == '\\' && characters.as_str().starts_with(['Q', 'E']);
            if hides_quantifier || matches!(character, '*' | '?' | '{') {
                prefix.pop();
                break;
            }
            match character {
                '\\' => match characters.next() {
                    Some(escaped) if escaped.is_ascii_punctuation() => prefix.push(escaped),
                    _ => break,
                },
                '^' | '$' | '.' | '[' | '(' | ')' | '+' => break,
                literal => prefix.push(literal),
            }
        }
        prefix
    }
}
