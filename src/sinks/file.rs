//! The file of `-o`, and those that follow it.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rtap_diagnostic::{Diagnostic, describe};
use rtap_runtime::{Sink, TextSink, UserSignal};

use super::lines::{WholeLines, lines};

/// `-S`.
#[derive(Clone, Copy, Debug)]
pub struct Rotation {
    bytes: u64,
    files: usize,
}

pub fn rotation(text: &str) -> Result<Rotation, &'static str> {
    let (size, count) =
        text.split_once(',').map_or((text, None), |(size, count)| (size, Some(count)));
    let megabytes = size.parse().ok().filter(|size: &f64| (0.0001..1e9).contains(size));
    let files =
        count.map_or(Some(usize::MAX), |count| count.parse().ok().filter(|&count| count > 0));
    let both = megabytes
        .zip(files)
        .ok_or("expected megabytes and perhaps a number of files, such as 100 or 100,5")?;
    Ok(Rotation { bytes: (both.0 * f64::from(1 << 20)) as u64, files: both.1 })
}

pub struct OutputFile {
    pattern: PathBuf,
    rotation: Option<Rotation>,
    /// What the pattern gave last, and the number after it.
    name: (PathBuf, u64),
    current: TextSink<File>,
    /// With a rotation: its files, oldest first, and the line that may not fit.
    kept: VecDeque<PathBuf>,
    unfinished: WholeLines,
    is_inside_line: bool,
    /// A signal has asked for the next file, which waits for the end of a line.
    is_switching: bool,
}

fn expand(pattern: &Path) -> PathBuf {
    let text = rtap_runtime::format_now(pattern.as_os_str().as_bytes());
    text.map_or_else(|| pattern.to_owned(), |text| OsString::from_vec(text).into())
}

/// It is appended to, so that emptying it from outside leaves no hole.
fn create(path: &Path) -> io::Result<File> {
    let file = File::options().create(true).append(true).open(path)?;
    if file.metadata()?.is_file() {
        file.set_len(0)?;
    }
    Ok(file)
}

fn numbered((name, number): &(PathBuf, u64), rotation: Option<Rotation>) -> PathBuf {
    let mut path = name.clone().into_os_string();
    if *number > 0 || rotation.is_some() {
        path.push(format!(".{number}"));
    }
    path.into()
}

impl OutputFile {
    pub fn create(pattern: &Path, rotation: Option<Rotation>) -> Result<OutputFile, Diagnostic> {
        let name = (expand(pattern), 0);
        let path = numbered(&name, rotation);
        let file = create(&path)
            .map_err(|cause| Diagnostic::cannot(format!("write {}", path.display()), &cause))?;
        Ok(OutputFile {
            pattern: pattern.to_owned(),
            rotation,
            name,
            current: TextSink(file),
            kept: [path].into(),
            unfinished: WholeLines::default(),
            is_inside_line: false,
            is_switching: false,
        })
    }

    /// What has been written stays. A device or a pipe has no successor.
    fn switch(&mut self) -> io::Result<()> {
        (self.is_switching, self.is_inside_line) = (false, false);
        let (open, name) = (self.current.0.metadata()?, expand(&self.pattern));
        if !open.is_file() {
            return Ok(());
        }
        let is_in_place = fs::metadata(numbered(&self.name, self.rotation))
            .is_ok_and(|it| it.ino() == open.ino());
        let number = match self.rotation {
            Some(_) => self.name.1 + 1,
            None if name != self.name.0 => 0,
            None => self.name.1 + u64::from(is_in_place),
        };
        self.name = (name, number);
        let path = numbered(&self.name, self.rotation);
        let named = |cause: io::Error| {
            io::Error::other(format!("{}: {}", path.display(), describe(&cause)))
        };
        self.current = TextSink(create(&path).map_err(named)?);
        if let Some(Rotation { files: files @ ..usize::MAX, .. }) = self.rotation {
            self.kept.push_back(path);
            let surplus = self.kept.len().saturating_sub(files);
            // One that has been moved away is no longer ours.
            self.kept.drain(..surplus).for_each(|old| _ = fs::remove_file(old));
        }
        Ok(())
    }

    /// How much of a text belongs in this file. A line that is too long for any gets one of its own.
    fn fitting(&self, text: &[u8]) -> io::Result<usize> {
        let first = lines(text).next().map_or(0, <[u8]>::len);
        if self.is_switching {
            return Ok(if self.is_inside_line { first } else { 0 });
        }
        let Some(Rotation { bytes, .. }) = self.rotation else { return Ok(text.len()) };
        let used = self.current.0.metadata()?.len();
        let within = &text[..text.len().min(bytes.saturating_sub(used) as usize)];
        let whole = within.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        Ok(match whole {
            _ if within.len() == text.len() => text.len(),
            0 if used == 0 || self.is_inside_line => first,
            _ => whole,
        })
    }

    fn put(&mut self, mut text: &[u8]) -> io::Result<()> {
        while !text.is_empty() {
            let (now, later) = text.split_at(self.fitting(text)?);
            self.current.write(now)?;
            (self.is_inside_line, text) = (now.last().is_some_and(|&last| last != b'\n'), later);
            if now.is_empty() || (self.is_switching && !self.is_inside_line) {
                self.switch()?;
            }
        }
        Ok(())
    }

    fn put_rest(&mut self) -> io::Result<()> {
        let rest = self.unfinished.rest();
        self.put(&rest)
    }
}

impl Sink for OutputFile {
    fn write(&mut self, text: &[u8]) -> io::Result<()> {
        if self.rotation.is_none() {
            return self.put(text);
        }
        let whole = self.unfinished.take(text);
        self.put(&whole)
    }

    fn switch_file(&mut self) -> io::Result<()> {
        self.put_rest().and_then(|()| self.switch())
    }

    fn signalled(&mut self, signal: UserSignal) -> io::Result<()> {
        self.is_switching |= signal == UserSignal::Two;
        if self.is_switching && !self.is_inside_line { self.switch() } else { Ok(()) }
    }

    fn finish(&mut self) -> Result<(), Diagnostic> {
        self.put_rest().map_err(|cause| Diagnostic::cannot("write the output", &cause))
    }
}
