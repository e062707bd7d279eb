//! Cuts text into words, and reduces them to the terms that are compared.

use std::borrow::Cow;

use icu_normalizer::{ComposingNormalizerBorrowed, DecomposingNormalizerBorrowed};

use super::Language;

/// The differences that a comparison keeps. An index keeps neither.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Sensitivity {
    pub case: bool,
    pub diacritics: bool,
}

impl Sensitivity {
    pub fn terms(self, text: &str, language: Language) -> impl Iterator<Item = String> {
        let keeps_apostrophes = language.has_code("en");
        let words = text.split(move |character| is_delimiter(character) && !(keeps_apostrophes && character == '\''));
        words.filter(|word| !word.is_empty()).filter_map(move |word| {
            let lowercase = lowercase(word, language);
            let stem = || language.stem(if self.case { word } else { &lowercase });
            (!language.is_stop_word(&lowercase)).then(|| self.unmarked(stem()).into_owned())
        })
    }

    /// The form in which phrases are looked for.
    pub fn folded(self, text: &str, language: Language) -> String {
        self.unmarked(if self.case { text.into() } else { lowercase(text, language) }).into_owned()
    }

    fn unmarked(self, text: Cow<'_, str>) -> Cow<'_, str> {
        if self.diacritics || text.is_ascii() {
            return text;
        }
        let decomposed = DecomposingNormalizerBorrowed::new_nfd().normalize_iter(text.chars());
        let letters = decomposed.filter(|character| !is_diacritic(*character));
        ComposingNormalizerBorrowed::new_nfc().normalize_iter(letters).collect()
    }
}

fn lowercase(text: &str, language: Language) -> Cow<'_, str> {
    if text.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase()) {
        return text.into();
    }
    let is_turkish = language.has_code("tr");
    let lower = |character: char| match character {
        'I' if is_turkish => 'ı',
        'ς' => 'σ',
        _ => character.to_lowercase().next().unwrap_or(character),
    };
    text.chars().map(lower).collect()
}

fn is_diacritic(character: char) -> bool {
    matches!(
        u32::from(character),
        0x2B0..=0x36F | 0x483..=0x487 | 0x591..=0x5BD | 0x64B..=0x652 | 0x1DC4..=0x1DCF | 0x3099..=0x309C
    )
}

/// White space, punctuation and symbols, but not the underscore.
fn is_delimiter(character: char) -> bool {
    character.is_whitespace()
        || character == '\0'
        || character.is_ascii_punctuation() && character != '_'
        || matches!(
            u32::from(character),
            0xA1..=0xA7 | 0xA9 | 0xAB..=0xAE | 0xB0 | 0xB1 | 0xB6 | 0xBB | 0xBF | 0xD7 | 0xF7
                | 0x37E | 0x387 | 0x589 | 0x58A | 0x5BE | 0x5C3 | 0x60C | 0x61B | 0x61F | 0x6D4 | 0x964 | 0x965
                | 0x2010..=0x2027 | 0x2030..=0x203E | 0x2041..=0x2053 | 0x2055..=0x205E
                | 0x2190..=0x245F | 0x2500..=0x2775 | 0x2794..=0x2BFF | 0x2E00..=0x2E7F
                | 0x3001..=0x3003 | 0x3008..=0x3020 | 0x3030 | 0x30A0 | 0x30FB | 0xFE41..=0xFE46 | 0xFE50..=0xFE58
                | 0xFF01 | 0xFF02 | 0xFF07 | 0xFF0C..=0xFF0E | 0xFF1A | 0xFF1B | 0xFF1F | 0xFF61..=0xFF65
        )
}
