//! Finds cycles of waiters, has the table confirm them one at a time, and picks their victims.

use std::{collections::BTreeSet, mem, sync::Arc};

use super::waiters::{Link, Waiters};
use crate::{
    model::{Edge, Holder, Look, Outcome, Resource, Row, Status, Xid},
    schedule::ticket::Ticket,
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
    Deadlock { victim: Arc<Ticket>, cycle: Vec<Edge> },
    /// There is no such cycle, so something that is believed about these rows is out of date.
    OutOfDate(Vec<(Resource, Row)>),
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
                let rows = rows_of(&cycle);
                self.unconfirmed = Some((xid, cycle));
                return Some(Look { rows, except: None, claim: None, needs_proof: true });
            }
        }
        None
    }

    /// Takes in the outcome of the look from [`next_to_confirm`](Self::next_to_confirm).
    pub fn conclude(&mut self, outcome: &Outcome, waiters: &Waiters) -> Finding {
        let (xid, cycle) = self.unconfirmed.take().expect("a cycle is being confirmed");
        let link_stands = |Holder { index, lock }: &Holder| {
            let link = &cycle[*index];
            // A rollbacking holder sends its waiters away, which ends the cycle without a victim.
            let is_still_held = lock.xid == link.holder && lock.status == Status::Locked;
            is_still_held && waiters.is_waiting(&link.waiter)
        };
        let is_confirmed = match outcome {
            Outcome::Seen(holders) => {
                holders.len() == cycle.len() && holders.iter().all(link_stands)
            }
            _ => false,
        };
        // Either way, another cycle may pass through the same xid.
        if is_confirmed {
            self.to_search.insert(xid);
            pick_victim(cycle)
        } else {
            self.deferred.push(xid);
            Finding::OutOfDate(rows_of(&cycle))
        }
    }
}

/// The victim is the newest request, which has the least to lose.
fn pick_victim(mut cycle: Vec<Link>) -> Finding {
    let newest = (0..cycle.len()).max_by_key(|&place| cycle[place].waiter.id);
    cycle.rotate_left(newest.expect("a cycle has links"));
    Finding::Deadlock {
        victim: cycle[0].waiter.clone(),
        cycle: cycle.iter().map(Link::edge).collect(),
    }
}

fn rows_of(cycle: &[Link]) -> Vec<(Resource, Row)> {
    cycle.iter().map(|link| (link.waiter.resource().clone(), link.row.clone())).collect()
}
