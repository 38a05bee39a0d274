//! Where samples go, and in which format.

use std::io::{self, IsTerminal, Write};

use gpu_sampler_client::{Problem, Source};

use super::args::Format;
use super::outcome::{Exit, Outcome};
use super::replace::Replaceable;
use super::{complain, prometheus, table};

pub struct Sink<'a> {
    format: &'a Format,
    file: Option<Replaceable>,
    /// Whether more than one sample is coming.
    stream: bool,
    first: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Written {
    Yes,
    /// As after `| head`, which is no error.
    ReaderGone,
    Failed,
}

impl Written {
    pub fn exit(self, of_sample: Exit) -> Exit {
        if self == Self::Failed && of_sample == Exit::Complete { Exit::Partial } else { of_sample }
    }
}

impl<'a> Sink<'a> {
    pub fn open(format: &'a Format, stream: bool) -> Result<Self, Problem> {
        let file = format
            .output
            .as_deref()
            .map(|path| Replaceable::check("--output", path))
            .transpose()?;
        Ok(Self { format, file, stream, first: true })
    }

    pub fn write(&mut self, outcome: &Outcome) -> Written {
        if outcome.sample.is_none() && !self.stream && !self.format.json {
            let label = if outcome.source() == Source::Simulated { "simulated: " } else { "" };
            outcome.problems.iter().for_each(|problem| complain(format!("{label}{problem}")));
            if self.format.is_table() && self.file.is_none() {
                return Written::Yes;
            }
        }
        let text = match self.format {
            Format { json: true, .. } => format!("{}\n", outcome.json()),
            Format { prometheus: true, .. } => prometheus::render(outcome),
            _ => table::render(outcome),
        };
        self.write_text(&text)
    }

    /// `text` may have colour codes.
    pub fn write_text(&mut self, text: &str) -> Written {
        let is_table = self.format.is_table();
        let written = match &self.file {
            Some(file) => file.replace(&anstream::adapter::strip_str(text).to_string()),
            None if is_table && self.stream && io::stdout().is_terminal() => redraw(text),
            None => {
                let gap = if self.first || self.format.json { "" } else { "\n" };
                write!(anstream::stdout(), "{gap}{text}").and_then(|()| io::stdout().flush())
            }
        };
        self.first = false;
        match written {
            Ok(()) => Written::Yes,
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Written::ReaderGone,
            Err(error) => {
                complain(format!("cannot write the output: {error}"));
                Written::Failed
            }
        }
    }
}

/// Paints over the previous table, leaving out the rows that the terminal has no room for.
fn redraw(text: &str) -> io::Result<()> {
    let size = rustix::termios::tcgetwinsize(io::stdout())
        .ok()
        .filter(|size| size.ws_row > 2 && size.ws_col > 0);
    let (mut rows, columns) =
        size.map_or((usize::MAX, 80), |s| (usize::from(s.ws_row) - 2, s.ws_col.into()));
    let colour = anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never;
    let mut screen = String::from("\x1b[H");
    for line in text.lines() {
        let plain = anstream::adapter::strip_str(line).to_string();
        let Some(left) = rows.checked_sub(plain.chars().count().div_ceil(columns).max(1)) else {
            screen += "\x1b[2K(more than fits; a pipe or a file gets it all)\n";
            break;
        };
        rows = left;
        screen += &format!("\x1b[2K{}\x1b[K\n", if colour { line } else { &plain });
    }
    write!(io::stdout(), "{screen}\x1b[J").and_then(|()| io::stdout().flush())
}
