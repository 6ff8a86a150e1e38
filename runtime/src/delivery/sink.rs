//! Where the script's output goes.

use std::io::{self, ErrorKind, Write};
use std::time::Duration;

use crate::Error;
use crate::sys::signals::UserSignal;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FrameKind {
    Native,
    Kernel,
    Python,
    /// A compiler has made its code while the process ran.
    Generated,
}

/// What is known of the folded stacks in the output.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Profile {
    /// As the script has told them: a title, and the unit of the counts.
    pub labels: Option<(String, String)>,
    /// By the names of the frames that are not native.
    pub kinds: std::collections::HashMap<String, FrameKind>,
}

/// Takes all of the script's output. It may block.
pub trait Sink {
    /// The next piece, which may end anywhere. `BrokenPipe` says that this sink wants no more.
    fn write(&mut self, text: &[u8]) -> io::Result<()>;

    /// The rest of the output is wanted in another file.
    fn switch_file(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn signalled(&mut self, _signal: UserSignal) -> io::Result<()> {
        Ok(())
    }

    /// It comes once, before [`Sink::finish`].
    fn describe(&mut self, _profile: &Profile) {}

    /// The output is complete.
    fn finish(&mut self) -> Result<(), Error> {
        Ok(())
    }
}

/// Writes the output as it is.
pub struct TextSink<W>(pub W);

impl<W: Write> Sink for TextSink<W> {
    fn write(&mut self, mut text: &[u8]) -> io::Result<()> {
        while !text.is_empty() {
            match self.0.write(text) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(written) => text = &text[written..],
                // Whoever shares the descriptor may have made it non-blocking.
                Err(error)
                    if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) =>
                {
                    std::thread::sleep(Duration::from_millis(1));
                }
                Err(error) => return Err(error),
            }
        }
        self.0.flush()
    }
}
