//! Finds cycles among this coordinator's waiters, has the table confirm them one at a time, and picks their victims.

use std::{collections::BTreeSet, mem};

use super::waiters::{Link, Waiters};
use crate::{
    model::{Edge, Holder, Look, Outcome, Resource, Row, Status, Xid},
    schedule::ticket::Id,
};

#[derive(Default)]
pub(super) struct Deadlocks {
    /// A new cycle passes through an xid that has just started to wait, or just gained a row.
    to_search: BTreeSet<Xid>,
    /// The xids whose cycle the table did not confirm, until their queues have caught up.
    deferred: Vec<Xid>,
    /// The cycle that the table is being asked about, with the xid from which it was found.
    unconfirmed: Option<(Xid, Vec<Link>)>,
}

/// What the table's answer about a cycle comes to.
pub(super) enum Finding {
    /// `cycle` starts with the victim's edge.
    Deadlock { victim: Id, cycle: Vec<Edge> },
    /// There is no such cycle, so something that is believed about these rows is out of date.
    OutOfDate(Vec<(Resource, Row)>),
}

impl Finding {
    /// The first link is the victim's.
    pub fn deadlock(cycle: &[Link]) -> Self {
        Self::Deadlock { victim: cycle[0].request, cycle: cycle.iter().map(Link::edge).collect() }
    }

    pub fn out_of_date(cycle: &[Link]) -> Self {
        Self::OutOfDate(look_at(cycle).rows)
    }
}

impl Deadlocks {
    pub fn search_from(&mut self, xid: Xid) {
        self.to_search.insert(xid);
    }

    pub fn retry_deferred(&mut self) {
        self.to_search.extend(mem::take(&mut self.deferred));
    }

    /// The look that would confirm the next cycle, unless one is still under way.
    pub fn next_to_confirm(&mut self, waiters: &Waiters) -> Option<Look> {
        if self.unconfirmed.is_some() {
            return None;
        }
        while let Some(xid) = self.to_search.pop_first() {
            if let Some(cycle) = waiters.cycle_through(&xid) {
                let look = look_at(&cycle);
                self.unconfirmed = Some((xid, cycle));
                return Some(look);
            }
        }
        None
    }

    /// Takes in the outcome of the look from [`next_to_confirm`](Self::next_to_confirm).
    pub fn conclude(&mut self, outcome: &Outcome, waiters: &Waiters) -> Finding {
        let (xid, cycle) = self.unconfirmed.take().expect("a cycle is being confirmed");
        let are_all_waiting = cycle.iter().all(|link| waiters.is_waiting(link.request));
        // Either way, another cycle may pass through the same xid.
        if table_confirms(&cycle, outcome) && are_all_waiting {
            self.to_search.insert(xid);
            pick_victim(cycle)
        } else {
            self.deferred.push(xid);
            Finding::out_of_date(&cycle)
        }
    }
}

/// The victim is the newest request, which has the least to lose.
fn pick_victim(mut cycle: Vec<Link>) -> Finding {
    let newest = (0..cycle.len()).max_by_key(|&place| cycle[place].request);
    cycle.rotate_left(newest.expect("a cycle has links"));
    Finding::deadlock(&cycle)
}

pub(super) fn look_at(cycle: &[Link]) -> Look {
    Look::at(cycle.iter().map(|link| (link.resource.clone(), link.row.clone())).collect())
}

/// Whether the outcome of [`look_at`] shows every row with its holder. A holder that is rolling back
/// does not count, since it will release its rows whatever its own requests wait for.
pub(super) fn table_confirms(cycle: &[Link], outcome: &Outcome) -> bool {
    let Outcome::Seen(holders) = outcome else { return false };
    let is_as_believed = |Holder { index, lock }: &Holder| {
        lock.xid == cycle[*index].holder && lock.status == Status::Locked
    };
    holders.len() == cycle.len() && holders.iter().all(is_as_believed)
}
