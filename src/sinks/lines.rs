//! Cuts output between its lines.

/// A longer line is given out in pieces.
pub const LONGEST_LINE: usize = 16 << 20;

#[derive(Default)]
pub struct WholeLines(Vec<u8>);

impl WholeLines {
    /// The lines that this text completes.
    pub fn take(&mut self, text: &[u8]) -> Vec<u8> {
        let end = match text.iter().rposition(|&byte| byte == b'\n') {
            Some(last) => last + 1,
            None if self.0.len() + text.len() > LONGEST_LINE => text.len(),
            None => {
                self.0.extend_from_slice(text);
                return Vec::new();
            }
        };
        self.0.extend_from_slice(&text[..end]);
        std::mem::replace(&mut self.0, text[end..].to_vec())
    }

    /// The line that has no end yet.
    pub fn rest(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.0)
    }
}

/// Each with its newline, if it has one.
pub fn lines(text: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    text.split_inclusive(|&byte| byte == b'\n')
}
