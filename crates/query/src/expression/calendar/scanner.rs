//! Reads the parts of a date from text: numbers, and the names of months, days and zones.

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"];

/// The common abbreviations, by their offset in minutes.
const ZONES: &[(i32, &str)] = &[
    (-600, "hst"),
    (-540, "akst"),
    (-480, "pst akdt"),
    (-420, "mst pdt"),
    (-360, "cst mdt"),
    (-300, "est cdt"),
    (-240, "ast edt"),
    (-210, "nst"),
    (-180, "adt"),
    (-150, "ndt"),
    (0, "z utc uct gmt wet"),
    (60, "cet bst west wat met"),
    (120, "eet cest cat sast mest"),
    (180, "eest eat msk"),
    (300, "pkt"),
    (420, "wib"),
    (480, "hkt awst"),
    (540, "jst kst"),
    (570, "acst"),
    (600, "aest"),
    (630, "acdt"),
    (660, "aedt"),
    (720, "nzst"),
    (780, "nzdt"),
];

/// The position of a whole name, or of its first three letters.
fn position(names: &[&str], word: &str) -> Option<i64> {
    let is_named = |name: &&str| name.eq_ignore_ascii_case(word) || name[..3].eq_ignore_ascii_case(word);
    names.iter().position(is_named).map(|position| position as i64)
}

/// Sunday is zero.
pub fn weekday_named(word: &str) -> Option<i64> {
    position(&WEEKDAYS, word)
}

/// The text that is left. A method that fails may have consumed some, so alternatives are tried on copies.
#[derive(Clone, Copy)]
pub(super) struct Scanner<'a>(pub &'a str);

impl<'a> Scanner<'a> {
    pub fn attempt<T>(&mut self, read: impl FnOnce(&mut Scanner<'a>) -> Option<T>) -> Option<T> {
        let mut copy = *self;
        read(&mut copy).inspect(|_| *self = copy)
    }

    pub fn one_of(&mut self, letters: &str) -> Option<char> {
        let letter = self.0.chars().next().filter(|letter| letters.contains(*letter))?;
        self.0 = &self.0[letter.len_utf8()..];
        Some(letter)
    }

    pub fn skip(&mut self, letters: &str) -> &mut Self {
        self.0 = self.0.trim_start_matches(|letter| letters.contains(letter));
        self
    }

    fn take(&mut self, most: usize, is_wanted: fn(&u8) -> bool) -> &'a str {
        let (taken, rest) = self.0.split_at(self.0.bytes().take(most).take_while(is_wanted).count());
        self.0 = rest;
        taken
    }

    pub fn word(&mut self) -> &'a str {
        self.take(usize::MAX, u8::is_ascii_alphabetic)
    }

    pub fn number(&mut self, least_digits: usize, most_digits: usize) -> Option<i64> {
        Some(self.take(most_digits, u8::is_ascii_digit)).filter(|digits| digits.len() >= least_digits)?.parse().ok()
    }

    /// One or two digits.
    pub fn up_to(&mut self, greatest: i64) -> Option<i64> {
        self.number(1, 2).filter(|number| *number <= greatest)
    }

    pub fn at_end_of_number(&self) -> Option<()> {
        (!self.0.starts_with(|letter: char| letter.is_ascii_digit())).then_some(())
    }

    /// The whole milliseconds in the digits after a decimal point.
    pub fn fraction(&mut self, most_digits: usize) -> Option<i64> {
        let digits = Some(self.take(most_digits, u8::is_ascii_digit)).filter(|digits| !digits.is_empty())?;
        format!("{digits:0<3.3}").parse().ok()
    }

    pub fn sign(&mut self) -> Option<i64> {
        self.one_of("+-").map(|sign| if sign == '-' { -1 } else { 1 })
    }

    /// January is one.
    pub fn month_name(&mut self) -> Option<i64> {
        let word = self.word();
        position(&MONTHS, if word.eq_ignore_ascii_case("sept") { &word[..3] } else { word }).map(|month| month + 1)
    }

    /// An offset or an abbreviation, as seconds east of Greenwich.
    pub fn zone(&mut self) -> Option<i32> {
        let offset = self.attempt(|text| {
            let sign = Some(text.word()).filter(|word| matches!(*word, "" | "GMT")).and_then(|_| text.sign())?;
            let (hours, minutes) = match text.attempt(|text| text.number(3, 4)) {
                Some(packed) => (packed / 100, packed % 100),
                None => {
                    (text.up_to(24)?, text.attempt(|text| text.one_of(":").and_then(|_| text.up_to(59))).unwrap_or(0))
                }
            };
            Some((sign * (hours * 60 + minutes)) as i32)
        });
        offset.or_else(|| self.zone_name()).map(|minutes| minutes * 60)
    }

    fn zone_name(&mut self) -> Option<i32> {
        self.one_of("(");
        let word = self.word().to_ascii_lowercase();
        self.one_of(")");
        // The military zones, going east and then west.
        let military =
            |letters: &str| letters.find(&word).filter(|_| word.len() == 1).map(|hour| (hour as i32 + 1) * 60);
        let listed = ZONES.iter().find(|(_, names)| names.split(' ').any(|name| name == word));
        listed.map(|(minutes, _)| *minutes).or(military("abcdefghiklm")).or(military("nopqrstuvwxy").map(|east| -east))
    }
}
