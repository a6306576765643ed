//! The demo's output: a log of what happens and, on a terminal, a live line below it.

use std::io::{IsTerminal, Write, stdout};
use std::time::{Duration, Instant};

const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
const FRAME: Duration = Duration::from_millis(80);

const ERASE_LINE: &str = "\r\x1b[2K";
/// A live line that wrapped could not be erased.
const WRAP_OFF: &str = "\x1b[?7l";
const WRAP_ON: &str = "\x1b[?7h";
const BOLD: u8 = 1;
const DIM: u8 = 2;
const GREEN: u8 = 32;
const CYAN: u8 = 36;

pub(super) struct Terminal {
    started: Instant,
    steps: usize,
    frames: usize,
    is_terminal: bool,
    has_colour: bool,
}

impl Terminal {
    pub(super) fn new() -> Self {
        let is_terminal = stdout().is_terminal() && std::env::var("TERM").as_deref() != Ok("dumb");
        let has_colour = is_terminal && std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty());
        Self { started: Instant::now(), steps: 0, frames: 0, is_terminal, has_colour }
    }

    pub(super) fn heading(&mut self, title: &str) {
        self.steps += 1;
        self.line("");
        self.line(&self.paint(BOLD, &format!("{}. {title}", self.steps)));
    }

    pub(super) fn event(&self, text: &str) {
        let time = format!("{:>6.1}s", self.started.elapsed().as_secs_f32());
        self.line(&format!("{}  {text}", self.paint(DIM, &time)));
    }

    pub(super) fn command(&self, line: &str) {
        self.event(&self.paint(CYAN, &format!("$ {line}")));
    }

    pub(super) fn success(&self, text: &str) {
        self.event(&self.paint(GREEN, &format!("✓ {text}")));
    }

    /// Shows `status` with a spinner until `work` is done.
    pub(super) async fn during<T>(&mut self, status: &str, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            if self.is_terminal {
                self.frames += 1;
                let spinner = SPINNER[self.frames % SPINNER.len()];
                write(&format!("{ERASE_LINE}{WRAP_OFF}{spinner:>7}  {status}{WRAP_ON}"));
            }
            if let Ok(outcome) = tokio::time::timeout(FRAME, &mut work).await {
                return outcome;
            }
        }
    }

    fn line(&self, text: &str) {
        write(&format!("{}{text}\n", if self.is_terminal { ERASE_LINE } else { "" }));
    }

    fn paint(&self, style: u8, text: &str) -> String {
        if self.has_colour { format!("\x1b[{style}m{text}\x1b[0m") } else { text.to_owned() }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if self.is_terminal {
            write(ERASE_LINE);
        }
    }
}

fn write(text: &str) {
    // A reader that has gone away is no reason to fail.
    let _ = stdout().write_all(text.as_bytes()).and_then(|()| stdout().flush());
}
