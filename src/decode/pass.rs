//! What the builders share while one document is walked.

use crate::error::{Error, ErrorKind};
use crate::raw::Malformed;
use crate::schema::{OnError, Rules};

/// The most misfits of one document that are put into words.
const MAX_REASONS: usize = 100;

/// Why the walk of a document ends early.
///
/// It holds no message, so that it can be returned in a register. The [`Pass`] has the reasons.
#[derive(Clone, Copy, Debug)]
pub(super) enum Stop {
    Malformed(Malformed),
    Misfit,
}

impl From<Malformed> for Stop {
    fn from(malformed: Malformed) -> Self {
        Self::Malformed(malformed)
    }
}

/// The state of the walk over one document, and the settings that it follows.
pub(super) struct Pass {
    pub rules: Rules,
    /// Whether the documents that have misfits are kept for the user.
    pub keep_rejects: bool,
    /// Whether a field that an inferred struct lacks is a misfit. It is when no `_rest` is being
    /// read, since the field would be lost.
    pub structs_must_be_whole: bool,
    /// Whether the document has a field that no column reads.
    pub saw_unmapped: bool,
    /// How many misfits the document has.
    pub misfits: u64,
    /// Why they do not fit, if `wants_reasons`.
    reasons: Vec<String>,
    /// Putting a reason into words costs far more than decoding. So it is done only for the first
    /// document that has a misfit, and for those that are kept as rejects.
    wants_reasons: bool,
}

impl Pass {
    pub fn new(rules: Rules, keep_rejects: bool) -> Self {
        Self {
            rules,
            keep_rejects,
            structs_must_be_whole: false,
            saw_unmapped: false,
            misfits: 0,
            reasons: Vec::new(),
            wants_reasons: true,
        }
    }

    /// Notes a misfit. `Ok` means that the walk goes on, and that the value is left NULL.
    #[cold]
    pub fn misfit(&mut self, reason: impl FnOnce() -> String) -> Result<(), Stop> {
        self.misfits += 1;
        if self.wants_reasons && self.reasons.len() < MAX_REASONS {
            self.reasons.push(reason());
        }
        match self.rules.on_error {
            OnError::Null => Ok(()),
            OnError::Fail | OnError::Skip => Err(Stop::Misfit),
        }
    }

    pub fn first_reason(&self) -> Option<&str> {
        self.reasons.first().map(String::as_str)
    }

    /// The reasons for the document's misfits, as one text.
    pub fn all_reasons(&self) -> String {
        self.reasons.join("; ")
    }

    /// The document's misfits as an error.
    pub fn error(&self) -> Error {
        Error::new(ErrorKind::Misfit, self.all_reasons())
    }

    /// Gets ready for the next document, after one that had misfits.
    pub fn forget_misfits(&mut self) {
        self.misfits = 0;
        self.reasons.clear();
        self.wants_reasons = self.keep_rejects;
    }
}
