//! The locales that MongoDB accepts, and the ICU locale that each stands for.

use icu_locale_core::Locale;

const LOCALES: &str = "af am ar as az be bg bn bo bs bs_Cyrl ca chr cs cy da de de_AT dsb dz ee el en en_US \
    en_US_POSIX eo es et fa fa_AF fi fil fo fr fr_CA ga gl gu ha haw he hi hr hsb hu hy id ig is it ja ka kk kl km kn \
    ko kok ky lb lkt ln lo lt lv mk ml mn mr ms mt my nb ne nl nn om or pa pl ps pt ro ru se si sk sl smn sq sr \
    sr_Latn sv sw ta te th to tr ug uk ur vi wae yi yo zh zh_Hant zu";

/// MongoDB's name for each variant, its BCP 47 name, and the languages that have it.
const VARIANTS: &[(&str, &str, &str)] = &[
    ("compat", "compat", "ar"),
    ("dictionary", "dict", "si"),
    ("phonebook", "phonebk", "de de_AT"),
    ("phonetic", "phonetic", "ln"),
    ("pinyin", "pinyin", "zh zh_Hant"),
    ("stroke", "stroke", "zh zh_Hant"),
    ("traditional", "trad", "bn es fi kn vi"),
    ("unihan", "unihan", "ja ko zh zh_Hant"),
    ("zhuyin", "zhuyin", "zh zh_Hant"),
];

/// Reads a name such as `de@collation=phonebook`.
pub(super) fn find(name: &str) -> Option<Locale> {
    let (language, variant) =
        name.split_once("@collation=").map_or((name, None), |(base, variant)| (base, Some(variant)));
    let has = |languages: &str| languages.split(' ').any(|known| known == language);
    let mut tag = language.replace("_POSIX", "-posix").replace('_', "-");
    if let Some(variant) = variant {
        let (_, kind, _) = VARIANTS.iter().find(|(known, _, languages)| *known == variant && has(languages))?;
        tag = format!("{tag}-u-co-{kind}");
    }
    has(LOCALES).then(|| tag.parse().ok())?
}
