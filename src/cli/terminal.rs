//! Standard error, which lines of text share with a progress bar, and text that is safe to show.

use std::io::{self, IsTerminal, Write};

use indicatif::{ProgressBar, ProgressStyle, WeakProgressBar};
use parking_lot::Mutex;

/// The template of a bar that cannot tell how much is left.
pub const SPINNER: &str = "{spinner} {wide_msg}";

/// The bar that was made last. It is global because any thread may log a line.
static CURRENT_BAR: Mutex<Option<WeakProgressBar>> = Mutex::new(None);

/// A progress bar that [`say`] writes around. It is hidden unless standard error is a terminal.
pub fn progress_bar() -> ProgressBar {
    if !io::stderr().is_terminal() {
        return ProgressBar::hidden();
    }
    let bar = ProgressBar::no_length().with_style(style(SPINNER));
    *CURRENT_BAR.lock() = Some(bar.downgrade());
    bar
}

/// The style of a progress bar, from one of indicatif's templates.
pub fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner())
}

/// Writes a message to standard error, above the progress bar if there is one.
///
/// The message may quote data, so its control characters are escaped.
pub fn say(message: &str) {
    let line = escape_controls_in_lines(message) + "\n";
    let write = || {
        io::stderr().write_all(line.as_bytes()).ok();
    };
    let bar = CURRENT_BAR
        .lock()
        .as_ref()
        .and_then(WeakProgressBar::upgrade);
    match bar {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

/// Escapes the characters with which data could drive a terminal, line breaks included.
pub fn escape_controls(text: &str) -> String {
    escape(text, is_harmful)
}

/// The same as [`escape_controls`], except that line breaks are kept.
pub fn escape_controls_in_lines(text: &str) -> String {
    escape(text, |character| character != '\n' && is_harmful(character))
}

/// Whether this is a C0 or C1 control, or one that reverses the direction of text.
fn is_harmful(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(text: &str, needs_escape: impl Fn(char) -> bool) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if needs_escape(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_are_escaped() {
        for (text, on_one_line, in_lines) in [
            ("北京 é", "北京 é", "北京 é"),
            ("a\nb\r", "a\\nb\\r", "a\nb\\r"),
            ("\u{1b}[2J", "\\u{1b}[2J", "\\u{1b}[2J"),
            ("\u{9b}\u{202e}", "\\u{9b}\\u{202e}", "\\u{9b}\\u{202e}"),
        ] {
            assert_eq!(escape_controls(text), on_one_line);
            assert_eq!(escape_controls_in_lines(text), in_lines);
        }
    }
}
