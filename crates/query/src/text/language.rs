//! The languages of text search. **Their stems and stop words decide what indexes store.**

use std::borrow::Cow;
use std::sync::LazyLock;

use foldhash::HashSet;
use rust_stemmers::{Algorithm, Stemmer};

const LANGUAGES: [(&str, &str, Algorithm); 15] = [
    ("danish", "da", Algorithm::Danish),
    ("dutch", "nl", Algorithm::Dutch),
    ("english", "en", Algorithm::English),
    ("finnish", "fi", Algorithm::Finnish),
    ("french", "fr", Algorithm::French),
    ("german", "de", Algorithm::German),
    ("hungarian", "hu", Algorithm::Hungarian),
    ("italian", "it", Algorithm::Italian),
    ("norwegian", "nb", Algorithm::Norwegian),
    ("portuguese", "pt", Algorithm::Portuguese),
    ("romanian", "ro", Algorithm::Romanian),
    ("russian", "ru", Algorithm::Russian),
    ("spanish", "es", Algorithm::Spanish),
    ("swedish", "sv", Algorithm::Swedish),
    ("turkish", "tr", Algorithm::Turkish),
];

/// Each line of the file is a language's code and some of its words.
static STOP_WORDS: LazyLock<[HashSet<&str>; LANGUAGES.len()]> = LazyLock::new(|| {
    let lines = || include_str!("stop_words.txt").lines().filter_map(|line| line.split_once(": "));
    LANGUAGES.map(|(_, code, _)| lines().filter(|line| line.0 == code).flat_map(|line| line.1.split(' ')).collect())
});

/// A place in [`LANGUAGES`], or the language "none", which has no stems and no stop words.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Language(Option<usize>);

impl Language {
    pub fn named(name: &str) -> Option<Language> {
        let is = |known: &str| name.eq_ignore_ascii_case(known);
        let place = LANGUAGES.iter().position(|(full, code, _)| is(full) || is(code));
        (place.is_some() || is("none")).then_some(Language(place))
    }

    pub fn has_code(self, code: &str) -> bool {
        self.0.is_some_and(|place| LANGUAGES[place].1 == code)
    }

    pub fn is_stop_word(self, lowercase: &str) -> bool {
        self.0.is_some_and(|place| STOP_WORDS[place].contains(lowercase))
    }

    pub fn stem(self, word: &str) -> Cow<'_, str> {
        self.0.map_or(word.into(), |place| Stemmer::create(LANGUAGES[place].2).stem(word))
    }
}
