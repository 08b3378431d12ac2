//! The order of each xid's requests. A release or a mark, here an *ending*, is a barrier: it waits
//! for the earlier requests in its scope, and all later ones wait for it.
//!
//! Ann's insert may still be in flight. Sent now, her delete would find nothing, and the lock would
//! outlive her.

use std::{collections::VecDeque, sync::Arc};

use foldhash::HashMap;

use super::ticket::Ticket;
use crate::model::{Request, Xid};

#[derive(Default)]
pub(super) struct Order(HashMap<Xid, Unfinished>);

/// Both in arrival order. Takers are the acquires, and the checks that may wait.
#[derive(Default)]
struct Unfinished {
    takers: VecDeque<Arc<Ticket>>,
    endings: VecDeque<Arc<Ticket>>,
}

impl Order {
    /// Records a request, and says whether it may start at once.
    pub fn enter(&mut self, ticket: &Arc<Ticket>) -> bool {
        let Some(xid) = ordered_xid(ticket) else { return true };
        let Unfinished { takers, endings } = self.0.entry(xid.clone()).or_default();
        let is_clear = endings.is_empty() && (ticket.request.wants_rows() || takers.is_empty());
        if ticket.request.wants_rows() { takers } else { endings }.push_back(ticket.clone());
        is_clear
    }

    /// Forgets a request, and says whether others may have been waiting for it.
    pub fn leave(&mut self, ticket: &Ticket) -> bool {
        let Some(xid) = ordered_xid(ticket) else { return false };
        let Unfinished { takers, endings } = self.0.get_mut(xid).expect("it has entered");
        let had_barrier = !endings.is_empty();
        let list = if ticket.request.wants_rows() { &mut *takers } else { &mut *endings };
        list.remove(list.binary_search_by_key(&ticket.id, |it| it.id).expect("it has entered"));
        if takers.is_empty() && endings.is_empty() {
            self.0.remove(xid);
            return false;
        }
        had_barrier
    }

    pub fn takers(&self, xid: &Xid) -> impl Iterator<Item = &Arc<Ticket>> {
        self.0.get(xid).into_iter().flat_map(|unfinished| &unfinished.takers)
    }

    /// The xid's requests that nothing holds back, whether or not they have started.
    pub fn clear(&self, xid: &Xid, is_waiting: impl Fn(&Ticket) -> bool) -> Vec<Arc<Ticket>> {
        let barrier = self.0.get(xid).and_then(|unfinished| unfinished.endings.front());
        let before =
            self.takers(xid).take_while(|it| barrier.is_none_or(|barrier| it.id < barrier.id));
        let mut clear: Vec<_> = before.cloned().collect();
        let awaits = |ending: &Ticket, taker: &Ticket| match (&ending.request, &taker.request) {
            // A rollback cannot wait for a waiter. That one will find its xid closed.
            (Request::MarkRollbacking(_), Request::Acquire(_)) => !is_waiting(taker),
            (ending, taker) => ending.cancels(taker),
        };
        let barrier = barrier.filter(|ending| !clear.iter().any(|taker| awaits(ending, taker)));
        clear.extend(barrier.cloned());
        clear
    }
}

/// A renewal is in a hurry, and a plain check cannot tell where its own xid's rows stand.
fn ordered_xid(ticket: &Ticket) -> Option<&Xid> {
    match &ticket.request {
        Request::Renew(_) => None,
        Request::Check(check) if check.wait.is_zero() => None,
        request => request.xid(),
    }
}
