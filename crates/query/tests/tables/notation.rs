//! Reads values written much as the shell writes them: `{a.b: [1, 2L, 2.5, 2.5D, "x", /x/i, Date(0), null]}`.
//! Strings, in either kind of quote, have no escapes. `Binary(..)` lists its bytes, and `BinData(subtype, "hex")` spells them.

use bson::spec::BinarySubtype;
use bson::{Binary, Bson, DateTime, Regex, Timestamp};

/// All the values of a text, which are separated by spaces.
pub fn values(text: &str) -> Vec<Bson> {
    let mut reader = Reader(text);
    std::iter::from_fn(|| (!reader.0.trim().is_empty()).then(|| reader.value())).collect()
}

struct Reader<'a>(&'a str);

impl<'a> Reader<'a> {
    fn value(&mut self) -> Bson {
        if self.skip("{") {
            Bson::Document(self.list("}", |reader| (reader.through(':').trim().to_owned(), reader.value())))
        } else if self.skip("[") {
            Bson::Array(self.list("]", Reader::value))
        } else if self.skip("\"") {
            self.through('"').into()
        } else if self.skip("'") {
            self.through('\'').into()
        } else if self.skip("/") {
            let (pattern, options) = (self.through('/').try_into().unwrap(), self.word().try_into().unwrap());
            Bson::RegularExpression(Regex { pattern, options })
        } else {
            self.named()
        }
    }

    fn named(&mut self) -> Bson {
        match self.word() {
            "null" => Bson::Null,
            "true" => true.into(),
            "false" => false.into(),
            "MinKey" => Bson::MinKey,
            "MaxKey" => Bson::MaxKey,
            "Date" => DateTime::from_millis(self.arguments()[0]).into(),
            "Timestamp" => {
                let arguments = self.arguments();
                Timestamp { time: arguments[0] as u32, increment: arguments[1] as u32 }.into()
            }
            "BinData" => {
                assert!(self.skip("("));
                let arguments: Vec<_> = self.list(")", Reader::value);
                let bytes = hex::decode(arguments[1].as_str().unwrap()).unwrap();
                Binary { subtype: (arguments[0].as_i32().unwrap() as u8).into(), bytes }.into()
            }
            "Binary" => {
                let bytes = self.arguments().into_iter().map(|byte| byte as u8).collect();
                Binary { subtype: BinarySubtype::Generic, bytes }.into()
            }
            number => match (number.strip_suffix('L'), number.strip_suffix('D')) {
                (Some(long), _) => Bson::Int64(long.parse().unwrap()),
                (_, Some(decimal)) => Bson::Decimal128(decimal.parse().unwrap()),
                _ => number.parse().map_or_else(|_| Bson::Double(number.parse().unwrap()), Bson::Int32),
            },
        }
    }

    fn arguments(&mut self) -> Vec<i64> {
        assert!(self.skip("("), "no arguments at {}", self.0);
        self.list(")", |reader| reader.word().trim_end_matches('L').parse().unwrap())
    }

    fn list<T, List: FromIterator<T>>(&mut self, end: &str, item: impl Fn(&mut Self) -> T) -> List {
        let next = || {
            self.skip(",");
            (!self.skip(end)).then(|| item(self))
        };
        std::iter::from_fn(next).collect()
    }

    fn skip(&mut self, token: &str) -> bool {
        self.0 = self.0.trim_start();
        self.0.strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    fn through(&mut self, end: char) -> &'a str {
        let (text, rest) = self.0.split_once(end).unwrap();
        self.0 = rest;
        text
    }

    fn word(&mut self) -> &'a str {
        let (word, rest) = self.0.split_at(self.0.find([' ', ',', '(', ')', ']', '}']).unwrap_or(self.0.len()));
        self.0 = rest;
        word
    }
}
