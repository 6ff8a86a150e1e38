//! One output for the script's objects and for rtap's messages, under `--format json`.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rtap_diagnostic::Diagnostic;
use rtap_runtime::{Sink, UserSignal};

#[derive(Clone)]
pub struct SharedSink(Arc<Mutex<Box<dyn Sink + Send>>>);

impl SharedSink {
    pub fn new(sink: Box<dyn Sink + Send>) -> SharedSink {
        SharedSink(Arc::new(Mutex::new(sink)))
    }

    fn lock(&self) -> MutexGuard<'_, Box<dyn Sink + Send>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Sink for SharedSink {
    fn write(&mut self, text: &[u8]) -> io::Result<()> {
        self.lock().write(text)
    }

    fn switch_file(&mut self) -> io::Result<()> {
        self.lock().switch_file()
    }

    fn signalled(&mut self, signal: UserSignal) -> io::Result<()> {
        self.lock().signalled(signal)
    }

    fn finish(&mut self) -> Result<(), Diagnostic> {
        self.lock().finish()
    }
}
