//! A bearer token in a file that is rotated while the process runs.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use http::HeaderValue;
use parking_lot::Mutex;

const READ_AGAIN_AFTER: Duration = Duration::from_secs(30);

pub(super) struct TokenFile {
    path: PathBuf,
    last_read: Mutex<(HeaderValue, Instant)>,
}

impl TokenFile {
    pub(super) fn open(path: PathBuf) -> io::Result<Self> {
        let last_read = Mutex::new((read(&path)?, Instant::now()));
        Ok(Self { path, last_read })
    }

    /// The value of the `Authorization` header.
    pub(super) fn header(&self) -> HeaderValue {
        let (header, at) = self.last_read.lock().clone();
        if at.elapsed() < READ_AGAIN_AFTER { header } else { self.read_again() }
    }

    /// Keeps the old token if the file is missing or empty, as it may be in the middle of a
    /// rotation.
    pub(super) fn read_again(&self) -> HeaderValue {
        let mut last_read = self.last_read.lock();
        let header = read(&self.path).unwrap_or_else(|_| last_read.0.clone());
        *last_read = (header.clone(), Instant::now());
        header
    }
}

fn read(path: &Path) -> io::Result<HeaderValue> {
    let text = std::fs::read_to_string(path)?;
    // A byte-order mark is no white space, so `trim` alone would leave it in the token.
    let token = text.trim_start_matches('\u{feff}').trim();
    if token.is_empty() {
        return Err(io::Error::other("it is empty"));
    }
    let mut header = HeaderValue::try_from(format!("Bearer {token}"))
        .map_err(|_| io::Error::other("it contains more than a token"))?;
    header.set_sensitive(true);
    Ok(header)
}
