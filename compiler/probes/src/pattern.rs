//! The patterns in probe points: wildcards, and `function@file:line`.

use std::ops::RangeInclusive;

/// A shell pattern, whose `*` also matches `/`.
#[derive(Clone, Debug)]
pub(crate) struct Wildcard {
    text: String,
    /// `None` if it matches only itself.
    glob: Option<glob::Pattern>,
    /// The length of the text before the first wildcard.
    fixed: usize,
}

impl Wildcard {
    pub fn new(text: &str) -> Wildcard {
        let mut simple = text.replace("[^", "[!");
        while simple.contains("**") {
            simple = simple.replace("**", "*");
        }
        // What is no valid pattern, such as `operator[]`, is a name.
        let glob = text.contains(['*', '?', '[']).then(|| glob::Pattern::new(&simple).ok());
        let glob = glob.flatten();
        let fixed = glob.as_ref().and(text.find(['*', '?', '['])).unwrap_or(text.len());
        Wildcard { text: text.to_owned(), glob, fixed }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn exact(&self) -> Option<&str> {
        self.glob.is_none().then_some(&self.text)
    }

    /// What every match starts with.
    pub fn prefix(&self) -> &str {
        &self.text[..self.fixed]
    }

    pub fn matches(&self, name: &str) -> bool {
        match &self.glob {
            None => name == self.text,
            Some(_) if self.text == "*" => true,
            Some(glob) => name.starts_with(self.prefix()) && glob.matches(name),
        }
    }

    /// Whether it matches a path, or its end from after any `/`.
    pub fn matches_path(&self, path: &str) -> bool {
        path.contains(self.prefix())
            && (self.matches(path)
                || path.match_indices('/').any(|(at, _)| self.matches(&path[at + 1..])))
    }

    /// Whether it matches a C++ or Rust name, with or without its outer scopes and its `<arguments>`.
    pub fn matches_qualified(&self, name: &str) -> bool {
        let mut depth = 0;
        let outside = |c: &char| {
            depth += i32::from(*c == '<');
            let keep = depth == 0;
            depth -= i32::from(*c == '>' && depth > 0);
            keep
        };
        // The scopes of an argument are not the function's.
        let is_in_arguments = |start: &str| {
            start.matches('<').count()
                > start.matches('>').count() + usize::from(start.starts_with('<'))
        };
        let any_tail = |name: &str| {
            self.matches(name)
                || name
                    .match_indices("::")
                    .any(|(at, _)| self.matches(&name[at + 2..]) && !is_in_arguments(&name[..at]))
        };
        any_tail(name)
            || (name.contains('<') && any_tail(&name.chars().filter(outside).collect::<String>()))
    }
}

/// The argument of `function` and `statement`.
#[derive(Clone, Debug)]
pub(crate) struct FunctionPattern {
    pub name: Wildcard,
    pub file: Option<Wildcard>,
    pub lines: Option<LinePattern>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum LinePattern {
    /// `:N`, `:N-M`, `:*`, or a list of those.
    Absolute(Vec<RangeInclusive<u32>>),
    /// `+N`: so many lines after the function's own.
    Relative(u32),
}

impl FunctionPattern {
    pub fn parse(text: &str) -> Result<FunctionPattern, String> {
        let (name, place) = text.split_once('@').map_or((text, None), |(n, p)| (n, Some(p)));
        if name.is_empty() {
            return Err(format!("\"{text}\" names no function: write `*` for any"));
        }
        let name = Wildcard::new(name);
        let Some(place) = place else {
            return Ok(FunctionPattern { name, file: None, lines: None });
        };
        let relative = place.rsplit_once('+').and_then(|(file, n)| Some((file, n.parse().ok()?)));
        let (file, lines) = match (place.rsplit_once(':'), relative) {
            (Some((file, lines)), _) => {
                let ranges = lines.split(',').map(range).collect::<Option<_>>();
                let bad = || format!("\"{lines}\" is not a line: write N, N-M or *");
                (file, Some(LinePattern::Absolute(ranges.ok_or_else(bad)?)))
            }
            (None, Some((file, count))) => (file, Some(LinePattern::Relative(count))),
            (None, None) => (place, None),
        };
        if file.is_empty() {
            return Err(format!("\"{text}\" names no file after the `@`"));
        }
        let file = Wildcard::new(file.strip_prefix("./").unwrap_or(file));
        Ok(FunctionPattern { name, file: Some(file), lines })
    }
}

fn range(text: &str) -> Option<RangeInclusive<u32>> {
    if text == "*" {
        return Some(1..=u32::MAX);
    }
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.trim().parse().ok()?..=last.trim().parse().ok()?).filter(|range| !range.is_empty())
}

impl LinePattern {
    /// Whether it includes a line of a function that is declared at line `declared`.
    pub fn includes(&self, line: u32, declared: u32) -> bool {
        match self {
            LinePattern::Absolute(ranges) => ranges.iter().any(|range| range.contains(&line)),
            LinePattern::Relative(count) => line == declared.saturating_add(*count),
        }
    }

    /// The first line that it includes.
    pub fn first(&self, declared: u32) -> u32 {
        match self {
            LinePattern::Absolute(ranges) => {
                ranges.iter().map(|range| *range.start()).min().unwrap_or(0)
            }
            LinePattern::Relative(count) => declared.saturating_add(*count),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_pattern_matches_whole_steps_of_a_path() {
        let matches = |pattern, path| Wildcard::new(pattern).matches_path(path);
        assert!(matches("socket.c", "net/socket.c"));
        assert!(matches("net/*", "net/ipv4/tcp.c"));
        assert!(matches("net/socket.c*", "/src/linux/net/socket.c"));
        assert!(!matches("socket.c", "net/netsocket.c"));
    }

    #[test]
    fn a_qualified_name_matches_without_scopes_and_arguments() {
        let matches = |pattern, name| Wildcard::new(pattern).matches_qualified(name);
        assert!(matches("Box::get", "shop::Box<std::pair<int, int> >::get"));
        assert!(matches("operator[]", "shop::Box::operator[]"));
        assert!(!matches("ox::get", "shop::Box::get"));
        assert!(!matches("Box*", "std::sort<shop::Box>"));
    }

    #[test]
    fn lines_are_lists_ranges_or_relative() {
        let lines = |text| FunctionPattern::parse(text).map(|pattern| pattern.lines);
        assert_eq!(lines("f@a.c:3,7-9"), Ok(Some(LinePattern::Absolute(vec![3..=3, 7..=9]))));
        assert_eq!(lines("f@a.c+2"), Ok(Some(LinePattern::Relative(2))));
        assert_eq!(lines("a::f@c++/a.c"), Ok(None));
        assert!(lines("f@a.c:9-7").is_err());
        assert!(lines("@a.c").is_err());
    }
}
