//! The file of `-o`, and those that follow it.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rtap_diagnostic::Diagnostic;
use rtap_runtime::{Sink, TextSink};

use crate::files;

pub struct OutputFile {
    first: PathBuf,
    switches: u32,
    current: TextSink<File>,
}

impl OutputFile {
    pub fn create(path: &Path) -> Result<OutputFile, Diagnostic> {
        let current = TextSink(files::open_output(Some(path))?);
        Ok(OutputFile { first: path.to_owned(), switches: 0, current })
    }

    fn path(&self) -> PathBuf {
        match self.switches {
            0 => self.first.clone(),
            number => self.first.with_added_extension(number.to_string()),
        }
    }
}

impl Sink for OutputFile {
    fn write(&mut self, text: &[u8]) -> io::Result<()> {
        self.current.write(text)
    }

    /// What has been written stays. A device or a pipe has no successor.
    fn switch_file(&mut self) -> io::Result<()> {
        let open = self.current.0.metadata()?;
        if open.is_file() {
            let is_in_place = fs::metadata(self.path()).is_ok_and(|it| it.ino() == open.ino());
            self.switches += u32::from(is_in_place);
            self.current = TextSink(File::create(self.path())?);
        }
        Ok(())
    }
}
