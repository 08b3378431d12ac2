//! Tells the queues when a holder of their rows has been released or marked in this coordinator.

use std::mem;

use foldhash::HashSet;

use crate::{
    model::{Resource, Row, Xid},
    schedule::{
        holders::Holders,
        messages::{Command, Effect},
    },
};

pub(super) struct Wakeups {
    holders: Holders,
    /// The xids released or marked since the last tick, and in the tick before.
    ///
    /// Bob's attempt reads that Ann holds the row, Ann's release commits, and only then does Bob's
    /// queue learn that he waits for her. Without these he would sleep until the next probe.
    changed_now: HashSet<Xid>,
    changed_before: HashSet<Xid>,
}

impl Wakeups {
    pub fn new(holders: Holders) -> Self {
        Self { holders, changed_now: HashSet::default(), changed_before: HashSet::default() }
    }

    /// The xid's rows are worth an attempt.
    pub fn after_release(&mut self, xid: &Xid) -> Vec<Effect> {
        self.tell_queues(xid, |rows| Command::Released { xid: xid.clone(), rows })
    }

    /// The xid may still hold its rows, or some of them, or be rolling back. Only the table knows.
    pub fn after_change(&mut self, xid: &Xid) -> Vec<Effect> {
        self.tell_queues(xid, Command::Refresh)
    }

    /// A queue has just learned of a holder, which may have changed since the table named it.
    pub fn after_new_holder(&self, resource: &Resource, row: Row, holder: &Xid) -> Option<Effect> {
        let has_changed = self.changed_now.contains(holder) || self.changed_before.contains(holder);
        has_changed.then(|| Effect::Tell(resource.clone(), Command::Refresh(vec![row])))
    }

    pub fn tick(&mut self) {
        mem::swap(&mut self.changed_now, &mut self.changed_before);
        self.changed_now.clear();
    }

    fn tell_queues(&mut self, xid: &Xid, command: impl Fn(Vec<Row>) -> Command) -> Vec<Effect> {
        self.changed_now.insert(xid.clone());
        let held = self.holders.held_by(xid).into_iter();
        held.map(|(resource, rows)| Effect::Tell(resource, command(rows))).collect()
    }
}
