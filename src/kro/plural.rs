//! Guesses the plural that kro gives a kind. The engine refuses a wrong guess, and names the cluster's own.

/// The longest of these endings that fits is replaced. A word with none gets an `s`, unless it ends in one.
const ENDINGS: &str = "y:ies ay:ays ey:eys oy:oys uy:uys quy:quies \
    ch:ches sh:shes ss:sses us:uses x:xes tz:tzes zz:zzes iz:izzes ez:ezzes \
    o:oes io:ios lo:los to:tos oo:oos ano:anos \
    fe:ves lf:lves rf:rves eaf:eaves oaf:oaves \
    ium:ia dum:da eum:ea seum:seums atum:ata ctum:cta imum:ima trum:tra ulum:ula antum:anta entum:enta \
    medium:media media:media stadium:stadiums curriculum:curriculums criterion:criteria lexicon:lexica \
    trix:trices index:indices codex:codices apex:apices vertex:vertices vortex:vortices appendix:appendices radix:radices helix:helices \
    ysis:yses basis:bases crisis:crises thesis:theses genesis:geneses gnosis:gnoses opsis:opses kinesis:kineses \
    corpus:corpora radius:radii focus:foci nucleus:nuclei cactus:cacti \
    child:children person:people man:men human:humans mouse:mice foot:feet tooth:teeth \
    equipment:equipment information:information money:money rice:rice fish:fish sheep:sheep aircraft:aircraft";

/// These words are irregular only where they stand alone.
const WORDS: [(&str, &str); 4] =
    [("alias", "aliases"), ("axis", "axes"), ("people", "people"), ("children", "children")];

pub fn of(kind: &str) -> String {
    let word = kind.to_lowercase();
    let endings = ENDINGS.split_whitespace().filter_map(|pair| pair.split_once(':'));
    let whole = WORDS.into_iter().filter(|(singular, _)| *singular == word);
    let fitting =
        endings.chain(whole).filter_map(|(singular, plural)| Some((word.strip_suffix(singular)?, plural)));
    match fitting.min_by_key(|(stem, _)| stem.len()) {
        Some((stem, ending)) => format!("{stem}{ending}"),
        None if word.ends_with('s') => word,
        None => word + "s",
    }
}
