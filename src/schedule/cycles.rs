//! Who waits for whom, across all resources, and the cycles in that.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
};

use foldhash::{HashMap, HashSet};

use super::ticket::{Id, Ticket};
use crate::model::{Edge, Holder, Look, Resource, Row, Status, Xid};

/// One waiter, one of its rows, and who is believed to hold that.
#[derive(Clone)]
pub(super) struct Link {
    pub waiter: Arc<Ticket>,
    pub row: Row,
    holder: Xid,
}

impl Link {
    pub fn edge(&self) -> Edge {
        Edge {
            waiter: self.waiter.xid().cloned(),
            resource_id: self.waiter.resource().masked(),
            table: self.row.table.to_string(),
            pk: self.row.pk.to_string(),
            holder: self.holder.clone(),
        }
    }
}

/// Edges run from a waiter through a row to its holder, so a handoff changes one entry and not
/// one for each waiter.
#[derive(Default)]
pub(super) struct Graph {
    holders: HashMap<(Resource, Row), Xid>,
    held: HashMap<Xid, BTreeSet<(Resource, Row)>>,
    waiters: BTreeMap<(Xid, Id), Arc<Ticket>>,
    /// A new cycle passes through the xid that has just started to wait, or just gained a row.
    suspects: BTreeSet<Xid>,
    /// Suspects whose cycle the table did not confirm, until their queues have caught up.
    adjourned: Vec<Xid>,
    /// The cycle that the table is being asked about.
    on_trial: Option<Vec<Link>>,
}

impl Graph {
    pub fn set_holder(&mut self, resource: &Resource, row: Row, holder: Option<Xid>) {
        let key = (resource.clone(), row);
        if let Some(before) = self.holders.remove(&key) {
            let rows = self.held.get_mut(&before).expect("both maps have the row");
            rows.remove(&key);
            if rows.is_empty() {
                self.held.remove(&before);
            }
        }
        if let Some(holder) = holder {
            self.held.entry(holder.clone()).or_default().insert(key.clone());
            self.holders.insert(key, holder.clone());
            self.suspects.insert(holder);
        }
    }

    /// The contended rows that the xid is believed to hold, by resource.
    pub fn held_by(&self, xid: &Xid) -> BTreeMap<Resource, Vec<Row>> {
        let mut rows: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (resource, row) in self.held.get(xid).into_iter().flatten() {
            rows.entry(resource.clone()).or_default().push(row.clone());
        }
        rows
    }

    pub fn add_waiter(&mut self, ticket: &Arc<Ticket>) {
        if let Some(xid) = ticket.xid() {
            self.waiters.insert((xid.clone(), ticket.id), ticket.clone());
            self.suspects.insert(xid.clone());
        }
    }

    pub fn remove_waiter(&mut self, ticket: &Ticket) {
        ticket.xid().map(|xid| self.waiters.remove(&(xid.clone(), ticket.id)));
    }

    /// What stands in one waiter's way.
    pub fn links<'a>(&'a self, waiter: &'a Arc<Ticket>) -> impl Iterator<Item = Link> + 'a {
        waiter.rows().iter().filter_map(|row| {
            let holder = self.holders.get(&(waiter.resource().clone(), row.clone()))?;
            let link = || Link { waiter: waiter.clone(), row: row.clone(), holder: holder.clone() };
            (Some(holder) != waiter.xid()).then(link)
        })
    }

    /// Puts the next cycle on trial, and returns the look that would confirm it.
    pub fn accuse(&mut self) -> Option<Look> {
        if self.on_trial.is_some() {
            return None;
        }
        while self.on_trial.is_none() {
            let suspect = self.suspects.pop_first()?;
            self.on_trial = self.cycle_through(&suspect);
        }
        let cycle = self.on_trial.as_ref()?;
        let rows = cycle.iter().map(|link| (link.waiter.resource().clone(), link.row.clone()));
        Some(Look { rows: rows.collect(), except: None, claim: None })
    }

    /// Ends the trial. Returns the cycle, its newest waiter first, and whether it is real.
    pub fn judge(&mut self, holders: &[Holder]) -> (Vec<Link>, bool) {
        let mut cycle = self.on_trial.take().expect("a cycle is on trial");
        let suspect = cycle[0].waiter.xid().expect("a waiter in a cycle has an xid").clone();
        let stands = |Holder { index, lock }: &Holder| {
            let Link { waiter, holder, .. } = &cycle[*index];
            let waits = waiter
                .xid()
                .is_some_and(|xid| self.waiters.contains_key(&(xid.clone(), waiter.id)));
            waits && waiter.is_wanted() && lock.xid == *holder && lock.status == Status::Locked
        };
        let is_real = holders.len() == cycle.len() && holders.iter().all(stands);
        // Either way, another cycle may pass through the same xid.
        if is_real {
            self.suspects.insert(suspect);
        } else {
            self.adjourned.push(suspect);
        }
        let newest = (0..cycle.len()).max_by_key(|&i| cycle[i].waiter.id);
        cycle.rotate_left(newest.unwrap_or(0));
        (cycle, is_real)
    }

    pub fn reopen(&mut self) {
        self.suspects.extend(mem::take(&mut self.adjourned));
    }

    fn cycle_through(&self, start: &Xid) -> Option<Vec<Link>> {
        let links_from = |xid: &Xid| {
            let waiters = self.waiters.range((xid.clone(), 0)..=(xid.clone(), Id::MAX));
            waiters
                .filter(|(_, waiter)| waiter.is_wanted())
                .flat_map(|(_, waiter)| self.links(waiter))
        };
        // Most waiters hold nothing that anybody wants.
        self.held.get(start)?;
        let (mut path, mut untried, mut seen) =
            (vec![], vec![links_from(start)], HashSet::default());
        while let Some(links) = untried.last_mut() {
            match links.next() {
                Some(link) if link.holder == *start => return Some([path, vec![link]].concat()),
                Some(link) if seen.insert(link.holder.clone()) => {
                    untried.push(links_from(&link.holder));
                    path.push(link);
                }
                Some(_) => {}
                None => drop((untried.pop(), path.pop())),
            }
        }
        None
    }
}
