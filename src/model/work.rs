//! What the scheduler asks of the store, and what it hears back.

use super::{Answer, Error, Lock, Request, Resource, Row};

/// The rows of one batch: about 20 ms of work. A request with more travels alone, and is told of
/// no more holders than this.
pub(crate) const MAX_BATCH_ROWS: usize = 4096;

/// One request in a batch of writes. Acquires in a batch share no row, and an xid appears either
/// with acquires only or once.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Write<'a> {
    pub request: &'a Request,
    /// The acquire gives way if another coordinator's waiters asked for one of its rows first.
    pub gives_way: bool,
}

/// A read of who holds some rows.
#[derive(Clone, Debug)]
pub(crate) struct Look {
    pub rows: Vec<(Resource, Row)>,
    /// Rows held by this xid are left out.
    pub except: Option<super::Xid>,
    /// For so long, other coordinators should know that this one waits for the held rows.
    pub claim: Option<std::time::Duration>,
}

/// A lock on the row at `index` of a request or a look.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Holder {
    pub index: usize,
    pub lock: Lock,
}

/// What became of one write or look.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Outcome {
    /// It is over, and this is the answer.
    Done(Result<Answer, Error>),
    /// The holders that a look saw or that stopped an acquire, rollbacking ones first.
    Seen(Vec<Holder>),
    /// The acquire took nothing: a holder was in its way, and had left by the time it was read.
    Missed,
    /// The acquire took nothing, so that another coordinator can have its turn.
    GaveWay,
    /// The acquire took nothing: one of its rows is in someone's open transaction.
    Stalled,
    /// It was withdrawn before it was sent.
    Dropped,
}

/// Why a whole batch has no outcomes.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Failure {
    /// It was rolled back because some request in it met a lock, or a limit, in PostgreSQL.
    #[error("{0}")]
    Stalled(String),
    /// It was rolled back by an error that one request may have caused.
    #[error("{0}")]
    Rejected(String),
    /// It was rolled back for a reason that a second try will not meet.
    #[error("{0}")]
    Interrupted(String),
    /// It was not sent, because there is no connection.
    #[error("{0}")]
    Unreachable(String),
    /// It may have committed. Its transaction has provably ended, and can never start again.
    #[error("{0}")]
    Lost(String),
}

impl Outcome {
    /// The answer of a job that is over. One that was dropped has none.
    pub fn into_answer(self) -> Option<Result<Answer, Error>> {
        match self {
            Self::Done(answer) => Some(answer),
            Self::Dropped => None,
            other => unreachable!("{other:?} does not end a job"),
        }
    }
}
