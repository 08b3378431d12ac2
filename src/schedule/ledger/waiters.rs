//! Who waits for whom, across all resources.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::Hash,
    sync::Arc,
    time::Instant,
};

use foldhash::HashSet;

use crate::{
    model::{Edge, MAX_HOLDERS, Request, Resource, Row, Wait, Xid},
    schedule::{
        holders::Holders,
        ticket::{Id, Ticket},
    },
};

/// One waiter, one of its rows, and who is believed to hold that.
#[derive(Clone)]
pub(super) struct Link {
    pub request: Id,
    pub waiter: Option<Xid>,
    pub resource: Resource,
    pub row: Row,
    pub holder: Xid,
}

impl Link {
    pub fn edge(&self) -> Edge {
        Edge {
            waiter: self.waiter.clone(),
            resource_id: self.resource.masked(),
            table: self.row.table.to_string(),
            pk: self.row.pk.to_string(),
            holder: self.holder.clone(),
        }
    }
}

/// Links are not stored. They run from a waiter through a row to its holder, so a handoff changes
/// one belief and not one link for each waiter.
pub(super) struct Waiters {
    holders: Holders,
    tickets: BTreeMap<Id, Arc<Ticket>>,
    by_xid: BTreeSet<(Xid, Id)>,
}

impl Waiters {
    pub fn new(holders: Holders) -> Self {
        Self { holders, tickets: BTreeMap::new(), by_xid: BTreeSet::new() }
    }

    pub fn add(&mut self, ticket: &Arc<Ticket>) {
        self.tickets.insert(ticket.id, ticket.clone());
        if let Some(xid) = ticket.xid() {
            self.by_xid.insert((xid.clone(), ticket.id));
        }
    }

    /// Does nothing for a request that has not waited.
    pub fn remove(&mut self, ticket: &Ticket) {
        if self.tickets.remove(&ticket.id).is_some()
            && let Some(xid) = ticket.xid()
        {
            self.by_xid.remove(&(xid.clone(), ticket.id));
        }
    }

    pub fn get(&self, id: Id) -> Option<&Arc<Ticket>> {
        self.tickets.get(&id)
    }

    pub fn ids(&self) -> impl Iterator<Item = Id> {
        self.tickets.keys().copied()
    }

    pub fn is_waiting(&self, id: Id) -> bool {
        self.get(id).is_some_and(|ticket| ticket.is_wanted())
    }

    pub fn is_empty(&self) -> bool {
        self.tickets.is_empty()
    }

    /// The xids that are believed to hold a row that somebody waits for.
    pub fn awaited(&self) -> BTreeSet<Xid> {
        self.holders.all()
    }

    pub fn count(&self) -> usize {
        self.tickets.values().filter(|ticket| ticket.is_wanted()).count()
    }

    /// In arrival order.
    pub fn list(&self, coordinator: &str, now: Instant) -> Vec<Wait> {
        let waiting = self.tickets.values().filter(|ticket| ticket.is_wanted());
        waiting.map(|ticket| self.describe(ticket, coordinator, now)).collect()
    }

    /// A chain of links that leads from `start` back to it.
    pub fn cycle_through(&self, start: &Xid) -> Option<Vec<Link>> {
        // Most waiters hold nothing that anybody wants.
        if !self.holders.holds_any(start) {
            return None;
        }
        path_between(start, start, |xid| self.links_from(xid), |link| link.holder.clone())
    }

    /// What stands in the way of any waiter of the xid.
    pub fn links_from<'a>(&'a self, xid: &Xid) -> impl Iterator<Item = Link> + use<'a> {
        let ids = self.by_xid.range((xid.clone(), 0)..=(xid.clone(), Id::MAX));
        let waiting = ids.map(|(_, id)| &self.tickets[id]).filter(|ticket| ticket.is_wanted());
        waiting.flat_map(|ticket| self.links_of(ticket))
    }

    /// What stands in one waiter's way.
    pub fn links_of<'a>(&'a self, waiter: &'a Ticket) -> impl Iterator<Item = Link> + 'a {
        waiter.rows().iter().filter_map(|row| {
            let holder = self.holders.get(waiter.resource(), row).holder()?.clone();
            let is_own = waiter.xid() == Some(&holder);
            (!is_own).then(|| Link {
                request: waiter.id,
                waiter: waiter.xid().cloned(),
                resource: waiter.resource().clone(),
                row: row.clone(),
                holder,
            })
        })
    }

    fn describe(&self, ticket: &Ticket, coordinator: &str, now: Instant) -> Wait {
        let (branch_id, owner) = match &ticket.request {
            Request::Acquire(acquire) => (Some(acquire.branch_id), acquire.owner.clone()),
            _ => (None, None),
        };
        Wait {
            coordinator: coordinator.to_owned(),
            xid: ticket.xid().cloned(),
            branch_id,
            owner,
            resource_id: ticket.resource().masked(),
            blocked_by: self.links_of(ticket).take(MAX_HOLDERS).map(|link| link.edge()).collect(),
            waited: now - ticket.arrived,
            remaining: ticket.waits_until().saturating_duration_since(now),
        }
    }
}

/// A chain of one or more links that leads from the xid `start` to `end`, found depth first.
pub(super) fn path_between<X: Clone + Eq + Hash, L, I: Iterator<Item = L>>(
    start: &X,
    end: &X,
    links_from: impl Fn(&X) -> I,
    holder_of: impl Fn(&L) -> X,
) -> Option<Vec<L>> {
    let mut path = vec![];
    let mut untried = vec![links_from(start)];
    let mut visited = HashSet::from_iter([start.clone()]);
    while let Some(links) = untried.last_mut() {
        let Some(link) = links.next() else {
            untried.pop();
            path.pop();
            continue;
        };
        let holder = holder_of(&link);
        if holder == *end {
            path.push(link);
            return Some(path);
        }
        if visited.insert(holder.clone()) {
            untried.push(links_from(&holder));
            path.push(link);
        }
    }
    None
}
