//! What to execute for a `-c` command line, so that its program and not a shell is `target()`.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::Error;
use crate::delivery::SHELL;
use crate::sys::process;

pub(super) struct CommandLine {
    pub program: PathBuf,
    /// At least one.
    pub words: Vec<OsString>,
    /// If `program` is a shell that only sets variables and opens files: what it then becomes.
    pub successor: Option<PathBuf>,
}

/// The program that a `-c` command line runs: the shell if the line has several.
pub fn command_program(line: &str) -> Result<PathBuf, Error> {
    CommandLine::parse(line).map(|line| line.successor.unwrap_or(line.program))
}

fn assigns(word: &str) -> bool {
    word.split_once('=').is_some_and(|(name, _)| !name.contains('/'))
}

impl CommandLine {
    pub fn parse(line: &str) -> Result<CommandLine, Error> {
        match process::expand_words(line) {
            Some(words) if words.is_empty() => Err(Error::error("the command after -c is empty")),
            Some(words) if !assigns(&words[0].to_string_lossy()) => {
                Ok(CommandLine { program: find_program(&words[0])?, words, successor: None })
            }
            _ => {
                let (text, successor) = match only_program(line) {
                    Some((at, program)) => {
                        (format!("{}exec {}", &line[..at], &line[at..]), Some(program))
                    }
                    None => (line.to_owned(), None),
                };
                Ok(CommandLine {
                    program: SHELL.into(),
                    words: [SHELL, "-c", &text].map(OsString::from).into(),
                    successor,
                })
            }
        }
    }
}

/// The program of a simple command, and where its name starts.
fn only_program(line: &str) -> Option<(usize, PathBuf)> {
    let word = simple_words(line)?.into_iter().find(|word| !assigns(&line[word.clone()]))?;
    let [name] = &process::expand_words(&line[word.clone()])?[..] else { return None };
    let moves_path =
        line[..word.start].contains("PATH=") && !name.as_encoded_bytes().contains(&b'/');
    Some((word.start, find_program(name).ok().filter(|_| !moves_path)?))
}

/// Where the words of a line are, if it is one command that starts no other.
fn simple_words(line: &str) -> Option<Vec<Range<usize>>> {
    let (mut words, mut start, mut quote, mut previous) = (Vec::new(), 0, None, ' ');
    let mut letters = line.char_indices().chain([(line.len(), ' ')]);
    while let Some((at, letter)) = letters.next() {
        match (quote, letter) {
            (Some(open), _) if letter == open => quote = None,
            (Some('\''), _) => {}
            (_, '\\') => _ = letters.next(),
            (_, '`') => return None,
            (_, '(') if previous == '$' => return None,
            (Some(_), _) => {}
            (None, '\'' | '"') => quote = Some(letter),
            (None, '&') if matches!(previous, '<' | '>') => {}
            (None, '|' | '&' | ';' | '(' | ')' | '\n') => return None,
            (None, ' ' | '\t' | '<' | '>') => {
                // What comes before the program may only set variables.
                let is_redirection = matches!(letter, '<' | '>');
                words.extend((start < at || is_redirection).then_some(start..at));
                start = at + 1;
            }
            (None, _) => {}
        }
        previous = letter;
    }
    quote.is_none().then_some(words)
}

fn find_program(name: &OsStr) -> Result<PathBuf, Error> {
    let shown = name.display();
    if name.as_encoded_bytes().contains(&b'/') {
        return match Path::new(name).metadata() {
            Ok(_) => Ok(name.into()),
            Err(cause) => Err(Error::cannot(format_args!("run `{shown}`"), &cause)),
        };
    }
    let executable = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    let folders = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    let found = std::env::split_paths(&folders).map(|folder| folder.join(name)).find(executable);
    found.ok_or_else(|| {
        Error::error(format!("cannot run `{shown}`: command not found"))
            .note("give its path, or for a shell builtin write -c 'sh -c \"...\"'")
    })
}

#[cfg(test)]
mod tests {
    use super::only_program;

    #[test]
    fn only_a_simple_command_has_one_program() {
        let start = |line| only_program(line).map(|(at, _)| at);
        assert_eq!(start("A='x y' B=2 /bin/sh -c 'a | b' >out 2>&1"), Some(12));
        assert_eq!(start("/bin/sh<in"), Some(0));
        for line in [
            "/bin/sh | cat",
            "/bin/sh >a; true",
            "A=$(id) /bin/sh",
            "A=1",
            ">out /bin/sh",
            "cd / >out",
            "/bin/sh &",
        ] {
            assert_eq!(start(line), None, "{line}");
        }
    }
}
