//! The steps of an ending, which a guard and a scoped transaction share.

use super::{Guard, is_definite_loss, keeper::Phase};
use crate::{CloseReason, Error, Released};

/// Why an undo may not run.
pub(crate) enum MarkFailure {
    /// The mark was refused, or is not confirmed.
    NotMarked(Error),
    /// The xid is marked, but its rows had been lost. It must still be released, or the mark keeps
    /// for good whatever it has been granted since, for instance by an acquire that was waiting.
    Lost(Error),
}

/// Why a release does not prove that the rows were held to the end.
pub(crate) enum ReleaseFailure {
    /// The release was refused, or is not confirmed.
    NotReleased(Error),
    /// The xid is released, but its rows had been lost, or that cannot be ruled out.
    Lost(Error),
}

impl Guard {
    /// Marks the xid rollbacking. Succeeds if an undo may run.
    pub(crate) async fn mark(&self) -> Result<(), MarkFailure> {
        self.keeper.enter(Phase::RollingBack);
        self.requests.mark().await.map_err(MarkFailure::NotMarked)?;
        if !self.keeper.was_granted() {
            return Ok(());
        }
        // A mark also succeeds for an xid whose rows someone else has released.
        // A partition that has none of the rows can fail the listing, and must not stop the undo.
        let has_no_rows: bool = matches!(self.requests.has_rows().await, Ok(false));
        if let Some(loss @ Error::Closed { .. }) = self.known_loss() {
            return Err(MarkFailure::Lost(loss));
        }
        if has_no_rows || self.keeper.was_seen_without_rows() {
            return Err(MarkFailure::Lost(self.requests.closed(CloseReason::Released)));
        }
        self.keeper.watch_marked_rows();
        Ok(())
    }

    /// Releases and closes the xid. Succeeds if its rows were held until then.
    pub(crate) async fn release(&self) -> Result<Released, ReleaseFailure> {
        // A lease that runs out during a slow release was still good for all of the work.
        let reported: Option<Error> = self.known_loss();
        let was_in_doubt: bool = reported.is_some();
        self.keeper.enter(Phase::Releasing);
        let released = self.requests.release().await.map_err(ReleaseFailure::NotReleased)?;
        self.keeper.stop();
        if let Some(loss) = reported.filter(is_definite_loss) {
            return Err(ReleaseFailure::Lost(loss));
        }
        // Nothing is freed after a loss, but also by the repeat of a release that went through. And
        // a lease that lapses ends in one partition first, so a release can free the rest.
        let may_be_lost: bool = released.rows == 0 || was_in_doubt;
        if self.keeper.was_granted() && may_be_lost {
            let reason = self.requests.why_closed().await.map_err(ReleaseFailure::Lost)?;
            if reason.means_taken() {
                return Err(ReleaseFailure::Lost(self.requests.closed(reason)));
            }
        }
        Ok(released)
    }

    /// Stops renewing and watching. Until then, an ending that has failed keeps its lease.
    pub(crate) fn stop_keeping(&self) {
        self.keeper.stop();
    }
}
