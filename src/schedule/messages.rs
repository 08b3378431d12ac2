//! What the ledger, the queues and the backlog tell each other.

use std::sync::Arc;

use super::ticket::{Id, Ticket};
use crate::model::{Answer, Error, Look, Request, Row, Xid};

/// From the ledger to one resource's queue.
pub(crate) enum Command {
    /// An acquire or a check whose turn within its xid has come.
    Admit(Arc<Ticket>),
    /// The request has been withdrawn, or its xid closed: look at it again.
    Review(Id),
    /// Send this release together with the next waiters for `rows`, which its xid holds.
    Handoff { release: Arc<Ticket>, rows: Vec<Row> },
    /// A release has committed, so the xid may have let go of these rows.
    Released { xid: Xid, rows: Vec<Row> },
    /// What is believed about these rows may be out of date.
    Doubt(Vec<Row>),
}

/// From a queue to the ledger.
pub(crate) enum Notice {
    /// The request has left the queue: with its answer, or with none if it was withdrawn.
    Done(Id, Option<Result<Answer, Error>>),
    /// The request has started to wait.
    Waiting(Id),
    /// Who is now believed to hold a contended row.
    Holder(Row, Option<Xid>),
}

/// A write or a look for the backlog. It comes back to its sender with its outcome.
pub(crate) enum Job {
    Write {
        ticket: Arc<Ticket>,
        gives_way: bool,
        /// It should share a batch with the job before it.
        follows: bool,
        /// It is likely to stall, so it must not share one.
        alone: bool,
    },
    Look {
        look: Look,
        /// The request that it is for. A probe has none.
        ticket: Option<Arc<Ticket>>,
        /// The sender's count of events when it asked.
        asked: u64,
    },
}

impl Job {
    pub fn write(ticket: Arc<Ticket>) -> Self {
        Self::Write { ticket, gives_way: false, follows: false, alone: false }
    }

    pub fn ticket(&self) -> Option<&Arc<Ticket>> {
        match self {
            Self::Write { ticket, .. } => Some(ticket),
            Self::Look { ticket, .. } => ticket.as_ref(),
        }
    }

    pub fn row_count(&self) -> usize {
        match self {
            Self::Write { ticket, .. } => ticket.request.row_count(),
            Self::Look { look, .. } => look.rows.len(),
        }
    }

    pub fn is_acquire(&self) -> bool {
        matches!(self, Self::Write { ticket, .. } if matches!(ticket.request, Request::Acquire(_)))
    }
}
