//! Finds the top-level values of a text that holds many: an array, or one value after another.

use super::{Parser, Step};
use crate::raw::Kind;

/// How far a text of many values has been read.
///
/// A caller that has the text in pieces carries this from the parser of one piece to the next.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Framing {
    /// Nothing has been read, so a `[` would open the array of all values.
    #[default]
    Start,
    /// The values follow one another, with or without commas.
    Sequence,
    /// The values are the items of an array, which is still open.
    InArray,
    /// That array has been closed, and nothing may follow.
    AfterArray,
}

impl Parser<'_> {
    /// Moves to the next top-level value. Returns false at the end of the text.
    pub fn skip_to_value(&mut self) -> Step<bool> {
        while let Some(byte) = self.peek()? {
            match (byte, self.framing) {
                (b'[', Framing::Start) => self.framing = Framing::InArray,
                (b']', Framing::InArray) => self.framing = Framing::AfterArray,
                (b',', Framing::InArray | Framing::Sequence) => {}
                (_, Framing::AfterArray) => {
                    return Err(self.expected("nothing after the closing ]"));
                }
                (_, Framing::InArray) => return Ok(true),
                (_, Framing::Start | Framing::Sequence) => {
                    self.framing = Framing::Sequence;
                    return Ok(true);
                }
            }
            self.at += 1;
        }
        Ok(false)
    }

    /// Checks, at the end of the last piece, that the text may end here.
    pub fn check_closed(&self) -> Step<()> {
        if self.framing == Framing::InArray {
            return Err(self.expected("a closing ]"));
        }
        Ok(())
    }

    /// Appends the next value, which must be all that is left of the text.
    pub(super) fn read_only_value(&mut self, out: &mut Vec<u8>) -> Step<Kind> {
        let kind = self.read_value(out, 0)?;
        if self.peek()?.is_some() {
            return Err(self.expected("nothing more"));
        }
        Ok(kind)
    }
}
