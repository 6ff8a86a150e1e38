//! rtap's warnings that it lost something, which fail a test that does not expect them.

use std::sync::LazyLock;

use anyhow::{Result, bail};
use regex_lite::Regex;

static LOSS: LazyLock<Regex> = LazyLock::new(|| {
    let counted = r"\b(missed|lost|dropped|skipped) \d+|\d+ handler runs";
    Regex::new(&format!("^warning: .*({counted}|output has gaps)")).expect("a valid regex")
});

/// The losses that a test expects, each as a part of the warning's text.
#[derive(Default)]
pub struct Losses {
    pub certain: Vec<String>,
    pub possible: Vec<String>,
}

impl Losses {
    pub fn expects(&self, line: &str) -> bool {
        LOSS.is_match(line) && self.certain.iter().chain(&self.possible).any(|t| line.contains(t))
    }

    /// Checks everything that the test printed.
    pub fn check(&self, output: &str) -> Result<()> {
        let losses = || output.lines().filter(|line| LOSS.is_match(line));
        if let Some(line) = losses().find(|line| !self.expects(line)) {
            bail!("a loss that the test does not expect: {line}");
        }
        match self.certain.iter().find(|text| !losses().any(|line| line.contains(*text))) {
            Some(text) => bail!("no warning of a loss says: {text}"),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MISSED: &str = "warning: the kernel missed 3 probe hits: they came while\n";
    const LOST: &str = "warning: lost 12 events: the ring was full\n";

    #[test]
    fn a_loss_fails_unless_it_is_expected() {
        let none = Losses::default();
        assert!(none.check("warning: `a` is never read\nlost 12 events\n").is_ok());
        for loss in [MISSED, LOST, "warning: 2 handler runs ended in an error\n"] {
            assert!(none.check(loss).is_err(), "{loss}");
        }
        let some = Losses { certain: vec!["ring was full".into()], possible: vec!["hits".into()] };
        assert!(some.check(LOST).is_ok());
        assert!(some.check(&[LOST, MISSED].concat()).is_ok());
        assert!(some.check(MISSED).is_err());
        assert!(some.check(&[LOST, "warning: dropped 1 array updates"].concat()).is_err());
    }
}
