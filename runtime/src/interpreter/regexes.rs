//! The groups of a regular expression's match: the longest of those that start leftmost.

use regex_automata::nfa::thompson::{self, pikevm};
use regex_automata::util::syntax;
use regex_automata::{Anchored, Input, MatchKind, meta};
use rustc_hash::FxHashMap;

use crate::Error;

#[derive(Default)]
pub(super) struct Regexes(FxHashMap<Vec<u8>, Regex>);

struct Regex {
    leftmost: meta::Regex,
    /// It goes on past each match, and so ends with the longest.
    longest: pikevm::PikeVM,
    cache: pikevm::Cache,
}

impl Regex {
    fn new(pattern: &str) -> Option<Regex> {
        let syntax = syntax::Config::new().unicode(false).utf8(false);
        let leftmost = meta::Regex::builder()
            .configure(meta::Regex::config().utf8_empty(false))
            .syntax(syntax)
            .build(pattern)
            .ok()?;
        let longest = pikevm::PikeVM::builder()
            .configure(pikevm::Config::new().match_kind(MatchKind::All))
            .thompson(thompson::Config::new().utf8(false))
            .syntax(syntax)
            .build(pattern)
            .ok()?;
        Some(Regex { leftmost, cache: longest.create_cache(), longest })
    }
}

impl Regexes {
    /// `""` if there is no such group, or it took no part in the match.
    pub fn group<'s>(
        &mut self,
        pattern: &[u8],
        subject: &'s [u8],
        group: i64,
    ) -> Result<&'s [u8], Error> {
        if !self.0.contains_key(pattern) {
            let regex = Regex::new(&String::from_utf8_lossy(pattern));
            self.0.extend(regex.map(|regex| (pattern.to_vec(), regex)));
        }
        let regex =
            self.0.get_mut(pattern).ok_or_else(|| Error::bug("a pattern does not compile"))?;
        let mut groups = regex.longest.create_captures();
        if let Some(found) = regex.leftmost.find(subject) {
            let input = Input::new(subject).range(found.start()..).anchored(Anchored::Yes);
            regex.longest.search(&mut regex.cache, &input, &mut groups);
        }
        let span = u32::try_from(group).ok().and_then(|group| groups.get_group(group as usize));
        Ok(span.map_or(&[], |span| &subject[span]))
    }
}
