//! Reading scripts and writing results, with errors that name the file.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::path::Path;

use rtap_syntax::Diagnostic;
use rtap_syntax::limits::MAX_FILE_BYTES;

/// Reads a file, or stdin for `-`, and stops once it is sure to pass the parser's limit.
pub fn read_script(path: &Path) -> io::Result<Vec<u8>> {
    let reader: Box<dyn Read> =
        if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut text = Vec::new();
    // The limit applies to the text without its carriage returns, which may be half of it.
    reader.take(2 * MAX_FILE_BYTES as u64 + 8).read_to_end(&mut text)?;
    Ok(text)
}

/// Fails now if a file cannot be written later, and leaves it as it is.
pub fn check_writable(path: &Path) -> Result<(), Diagnostic> {
    let writable = match File::create_new(path) {
        Ok(_) => std::fs::remove_file(path),
        Err(_) if path.exists() => File::options().append(true).open(path).map(drop),
        Err(error) => Err(error),
    };
    writable.map_err(|error| Diagnostic::cannot(format!("write {}", path.display()), &error))
}

/// Unbuffered.
pub fn stdout() -> Result<File, Diagnostic> {
    let copy = io::stdout().as_fd().try_clone_to_owned();
    copy.map(File::from).map_err(|error| Diagnostic::cannot("write the output", &error))
}

/// Writes to stdout. A reader that has left, as `head` does, is no error.
pub fn print(text: impl AsRef<[u8]>) -> Result<(), Diagnostic> {
    match stdout()?.write_all(text.as_ref()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Diagnostic::cannot("write the output", &error))
        }
        _ => Ok(()),
    }
}
