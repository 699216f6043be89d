//! British spellings as American ones, by family.

use std::borrow::Cow;
use std::sync::LazyLock;

use model::pattern;
use regex::Regex;

/// Each entry is a pattern within a word, and its replacement.
const FAMILIES: &[(&str, &str)] = &[
    (
        "(arb|ard|arm|behavi|cand|clam|clang|col|demean|endeav|fav|ferv|flav|harb|hon|hum|lab|neighb|\
         od|parl|ranc|rig|rum|sav|savi|splend|succ|tum|val|vap|vig|enam)our",
        "${1}or",
    ),
    (
        "(calib|cent|fib|goit|lit|louv|lust|meag|met|mit|reconnoit|sab|saltpet|scept|sepulch|somb|\
         spect|theat)re(s?$|fold|piece|goer|glass)",
        "${1}er$2",
    ),
    ("(cent|reconnoit)r(ed|ing)$", "${1}er$2"),
    ("manoeuvre?([sdia]|$)", "maneuver$1"),
    ("maneuverd", "maneuvered"),
    (
        "(barrel|bevel|cancel|carol|cavil|channel|chisel|council|counsel|cruel|cudgel|devil|dial|\
         dishevel|drivel|duel|enamel|equal|fuel|funnel|gambol|gravel|grovel|gruel|initial|jewel|\
         label|level|libel|marshal|marvel|medal|model|panel|parcel|pedal|pencil|peril|pummel|quarrel|\
         ravel|revel|rival|shovel|shrivel|signal|snivel|snorkel|spiral|squirrel|stencil|swivel|tassel|\
         total|towel|trammel|trial|tunnel|weasel|wool|yodel|bowel|tranquil)l(ed|ing|ers?$|est|ors?$|ous|ist|en|ity|i[sz])",
        "$1$2",
    ),
    ("^(appal|distil|enrol|enthral|fulfil|instal|instil|skil|wil)(s?$|ment|ful)", "${1}l$2"),
    ("(an|leuk|h|isch|tox)aem", "${1}em"),
    ("(an|^)aesthe", "${1}esthe"),
    ("(gyn|p|f|pal|prim|medi|arch|^)ae(col|d[ieao]|c[ea]|o[nl]|val|tiol)", "${1}e$2"),
    ("(rrh|hom|^f|^)oe(a$|opath|t[aui]|strogen|sophag|dema)", "${1}e$2"),
    ("(gram)me(s?)$", "$1$2"),
    ("^(anal|catal|dial|epil|monol|prol)ogue(s?)$", "${1}og$2"),
    ("^catalogu(ed|ing)$", "catalog$1"),
    ("^(def|lic|off|pret)enc(e|ing)", "${1}ens$2"),
    ("(anal|catal|paral|hydrol|breathal)ys(e|ing)", "${1}yz$2"),
    ("^practis", "practic"),
    ("^(worship)p", "$1"),
    ("(conne|infle|refle)xion", "${1}ction"),
    ("^(s|re|)mould", "${1}mold"),
    ("^cos(y|ie|il|iness)", "coz$1"),
    ("^grey(s|ed|er|ing|ish)?$", "gray$1"),
    ("^cheque(s?$|book)", "check$1"),
    ("^(di|videodi)sc(s?)$", "${1}sk$2"),
    ("^tyre(s?)$", "tire$1"),
    ("^tonne(s?)$", "ton$1"),
    ("^kerb", "curb"),
    ("^axe$", "ax"),
    ("^woolly$", "wooly"),
    ("^chilli(es)?$", "chili$1"),
    ("^(epaulet|omelet)te", "$1"),
];

/// Each entry is the start of a word, and its replacement.
#[rustfmt::skip]
const STEMS: &[(&str, &str)] = &[
    ("aeroplane", "airplane"), ("ageing", "aging"), ("aluminium", "aluminum"), ("artefact", "artifact"),
    ("baulk", "balk"), ("behove", "behoove"), ("chequer", "checker"),
    ("cypher", "cipher"), ("draught", "draft"), ("gaol", "jail"), ("jewellery", "jewelry"),
    ("judgement", "judgment"), ("likeable", "likable"), ("moult", "molt"), ("moustache", "mustache"),
    ("phoney", "phony"), ("plough", "plow"), ("pyjama", "pajama"), ("sceptic", "skeptic"),
    ("snowplough", "snowplow"), ("storeys", "stories"), ("storey", "story"), ("sulph", "sulf"),
    ("syphon", "siphon"), ("waggon", "wagon"), ("yoghurt", "yogurt"),
];

pub fn american(word: &str) -> Cow<'_, str> {
    static RULES: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
        let compile = |source| Regex::new(source).expect("a built-in pattern is valid");
        FAMILIES.iter().map(|(source, replacement)| (compile(source), *replacement)).collect()
    });
    // Nearly every word matches no family, which one search can tell.
    static ANY_RULE: LazyLock<Regex> =
        pattern!(&FAMILIES.iter().map(|(source, _)| *source).collect::<Vec<_>>().join("|"));
    static ISE: LazyLock<Regex> =
        pattern!("^(.{2,}[^aeiouw])is(e[sd]?|ers?|ements?|ing|ingly|ab(?:le|ly)|ation(?:s|al)?)$");
    // What precedes an "-ise" that both countries spell with an s.
    static ALWAYS_ISE: LazyLock<Regex> = pattern!(
        "(?:[^ia]c|[ed]v|rov|pr|prom|prem|^dem|surm|chem|anch|vert|pert|treat|chast|^mort|parad|chand|\
         desp|sunr|moonr|^cr|^val|ervi?|cer)$"
    );

    let mut word = Cow::from(word);
    if let Some((british, american)) = STEMS.iter().find(|(stem, _)| word.starts_with(stem)) {
        word = format!("{american}{}", &word[british.len()..]).into();
    }
    let rules = if ANY_RULE.is_match(&word) { RULES.as_slice() } else { &[] };
    for (rule, replacement) in rules {
        if let Cow::Owned(changed) = rule.replace(&word, *replacement) {
            word = changed.into();
        }
    }
    match ISE.captures(&word) {
        Some(parts) if !ALWAYS_ISE.is_match(&parts[1]) => {
            format!("{}iz{}", &parts[1], &parts[2]).into()
        }
        _ => word,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn respelt(words: &str) -> String {
        words.split(' ').map(american).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn each_family_is_respelt() {
        assert_eq!(
            respelt("neighbourhood kilometres centred travelling fulfil anaemia programme defence"),
            "neighborhood kilometers centered traveling fulfill anemia program defense"
        );
        assert_eq!(
            respelt("organisation criticised analyse manoeuvred ploughing catalogue"),
            "organization criticized analyze maneuvered plowing catalog"
        );
    }

    #[test]
    fn words_that_only_look_british_stay() {
        let words =
            "four hour tour filled surprise promise exercise advise otherwise acre poet chilling";
        assert_eq!(respelt(words), words);
    }
}
