//! What reading any log gives.

use lancer_catalog::Position;
use lancer_wire::{Batch, Header};

#[derive(Debug)]
pub(crate) enum Found {
    Record {
        after: Position,
        body: Body,
    },
    /// Records that should be there and are not.
    Gap {
        after: Position,
    },
}

/// What a record holds.
#[derive(Debug, Clone)]
pub(crate) enum Body {
    Tick,
    /// A batch whose events were not requested. If it introduces its producer, its bytes up to the end of its labels are
    /// included.
    Header(Header, bytes::Bytes),
    Batch {
        batch: Batch,
        revision: u32,
    },
    /// A batch whose header is whole and whose events are not.
    Damaged(Header),
}

impl Body {
    pub(crate) fn header(&self) -> Option<&Header> {
        match self {
            Self::Tick => None,
            Self::Header(header, _) | Self::Damaged(header) => Some(header),
            Self::Batch { batch, .. } => Some(batch.header()),
        }
    }
}
