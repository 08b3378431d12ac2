//! What must be true after every step. It is judged from the table and the callers alone.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::{Duration, Instant},
};

use super::{
    callers::Call,
    table::{Key, Table, covers},
    world::{FOREIGN, REQUEST_TIMEOUT, World},
};
use crate::{
    model::{Answer, Edge, Error, Lock, Request, Row, Status, Xid},
    schedule::{Caller, Work},
};

/// The longest pause between probes.
const PROBE: Duration = Duration::from_millis(250);

/// The ledger's tick. It remembers a release for one or two, and retries an unconfirmed cycle after one.
const TICK: Duration = Duration::from_millis(50);

/// A waiter, a row and its holder.
type Wait = (Xid, Key, Xid);

#[derive(Default)]
pub struct Promises {
    /// The last step at which each xid had each row.
    last_held: BTreeMap<(Key, Xid), usize>,
    /// Who waited for whom, at each moment at which the table was looked at.
    waits_seen: BTreeSet<BTreeSet<Wait>>,
    last_quiet: Option<Instant>,
    /// Until when a probe may still be needed to find out what has happened.
    excused_until: Option<Instant>,
    cycle_since: Option<Instant>,
}

impl Promises {
    pub fn check(&mut self, world: &mut World) {
        self.arrival_order(world);
        for (key, hold) in &world.table.rows {
            self.last_held.insert((key.clone(), hold.xid.clone()), world.step);
        }
        for number in 0..world.calls.len() {
            if world.calls[number].answer.is_none() {
                self.answer_in_time(world, number);
            }
        }
        exclusion(world);
        no_row_without_a_grant(world);
        self.progress(world);
    }

    /// A batch leaves: without acquires whose callers have gone, and after its xids' other writes.
    pub fn check_departure<'a>(
        calls: &[Call],
        work: &Work<'_>,
        others: impl Iterator<Item = Work<'a>>,
    ) {
        let Work::Writes(writes) = work else { return };
        for write in writes {
            if let Request::Acquire(acquire) = write.request {
                let call = &calls[acquire.transaction_id.unwrap() as usize];
                assert!(!call.mailbox.has_gone(), "an acquire was sent for a caller who has gone");
            }
        }
        for other in others {
            let Work::Writes(others) = other else { continue };
            let shares_xid =
                writes.iter().any(|a| others.iter().any(|b| a.request.xid() == b.request.xid()));
            assert!(!shares_xid, "an xid is written by two batches at once");
        }
    }

    pub fn note_look(&mut self, table: &Table, calls: &[Call]) {
        self.waits_seen.insert(waits(table, calls.iter().filter(|call| call.answer.is_none())));
    }

    /// Nobody gains a row while an acquire that wants only that row has waited since before they came.
    fn arrival_order(&self, world: &mut World) {
        for (key, number) in mem::take(&mut world.table.gained) {
            let Some(winner) = world.calls.get(number) else { continue };
            // A queue that has not yet heard of the release takes this for re-entry.
            if self.last_held.contains_key(&(key.clone(), winner.xid().unwrap().clone())) {
                continue;
            }
            let passed = world.calls[..number].iter().enumerate().find(|(_, call)| {
                matches!(call.request, Request::Acquire(_))
                    && call.keys == [key.clone()]
                    && call.xid() != winner.xid()
                    && call.is_waiting(world.now)
                    && call.waiting_since < Some(winner.arrived_step)
                    && !call.stepped_aside
            });
            assert!(passed.is_none(), "call {number} overtook call {}", passed.unwrap().0);
        }
    }

    fn answer_in_time(&mut self, world: &mut World, number: usize) {
        let call = &world.calls[number];
        let Some(answer) = call.mailbox.lock().unwrap().answer.clone() else {
            let deadline = call.arrived + call.request.wait() + REQUEST_TIMEOUT;
            return assert!(world.now <= deadline, "call {number} is overdue");
        };
        world.trace(format_args!("answer {number}: {answer:?}"));
        let holders = match &answer {
            Ok(Answer::Lockable(check)) => &check.holders,
            Ok(_) => &[][..],
            Err(error) => error.holders(),
        };
        for Lock { resource_id, table, pk, xid, .. } in holders {
            let held = self.last_held.get(&(key(resource_id, table, pk), xid.clone()));
            assert!(
                held >= Some(&call.arrived_step),
                "call {number} was refused for a holder that had left"
            );
        }
        if holders.first().is_some_and(|holder| holder.status == Status::Locked) {
            assert!(world.now >= call.arrived + call.request.wait(), "call {number} gave up early");
        }
        match &answer {
            Err(Error::Deadlock { cycle }) => self.real_cycle(call, cycle),
            Err(Error::Cancelled) if !call.mailbox.has_gone() => {
                assert!(is_cancelled(world, number), "call {number} was cancelled by nobody");
            }
            _ => {}
        }
        world.calls[number].answer = Some(answer);
    }

    /// No victim without a cycle, all of whose edges stood at one moment.
    fn real_cycle(&self, victim: &Call, cycle: &[Edge]) {
        let wait = |it: &Edge| {
            (it.waiter.clone().unwrap(), key(&it.resource_id, &it.table, &it.pk), it.holder.clone())
        };
        let cycle: Vec<Wait> = cycle.iter().map(wait).collect();
        assert!(Some(&cycle[0].0) == victim.xid() && victim.keys.contains(&cycle[0].1));
        assert!(
            (0..cycle.len()).all(|i| cycle[i].2 == cycle[(i + 1) % cycle.len()].0),
            "{cycle:?} is open"
        );
        let stood =
            self.waits_seen.iter().any(|waits| cycle.iter().all(|edge| waits.contains(edge)));
        assert!(stood, "{cycle:?} never stood");
    }

    /// Once all is quiet, no waiter sleeps on free rows or behind a rollback, and no cycle stands.
    fn progress(&mut self, world: &mut World) {
        let now = world.now;
        if !world.is_quiet() {
            world.is_disturbed |= self.last_quiet.is_none_or(|quiet| now > quiet + TICK / 2);
            return;
        }
        self.last_quiet = Some(now);
        if mem::take(&mut world.is_disturbed) {
            self.excused_until = Some(now + PROBE);
        }
        if self.excused_until.is_some_and(|until| now <= until) {
            self.cycle_since = None;
            return;
        }
        let waiters = || world.calls.iter().enumerate().filter(|(_, call)| call.is_waiting(now));
        for (number, call) in waiters() {
            let blockers =
                || call.keys.iter().filter_map(|key| world.table.blocker(key, call.xid()));
            assert!(blockers().next().is_some(), "call {number} sleeps on free rows");
            assert!(
                blockers().all(|it| it.status == Status::Locked),
                "call {number} waits for a rollback"
            );
        }
        let mut edges = waits(&world.table, waiters().map(|(_, call)| call));
        while let Some(end) =
            edges.iter().find(|edge| edges.iter().all(|next| next.0 != edge.2)).cloned()
        {
            edges.remove(&end);
        }
        self.cycle_since = (!edges.is_empty()).then(|| self.cycle_since.unwrap_or(now));
        assert!(
            self.cycle_since.is_none_or(|since| now <= since + 2 * TICK),
            "a cycle stands: {edges:?}"
        );
    }
}

/// Callers who were granted rows have them, until they send a release that covers them.
fn exclusion(world: &World) {
    for (number, call) in world.calls.iter().enumerate() {
        let (Request::Acquire(acquire), Some(Ok(_))) = (&call.request, &call.answer) else {
            continue;
        };
        for key in &call.keys {
            let has_it = world.table.rows.get(key).is_some_and(|hold| hold.xid == acquire.xid);
            let let_go = || {
                later_of_xid(world, number).any(|it| covers(&it.request, key, acquire.branch_id))
            };
            assert!(has_it || let_go(), "call {number} was granted {key:?} and does not have it");
        }
    }
}

/// All or nothing, and order: no row is left by a refused acquire, or by one that was released.
fn no_row_without_a_grant(world: &World) {
    for (key, hold) in &world.table.rows {
        for (&branch, &number) in hold.branches.iter().filter(|&(_, &number)| number != FOREIGN) {
            let answer = &world.calls[number].answer;
            let may_hold = matches!(answer, None | Some(Ok(_) | Err(Error::OutcomeUnknown { .. })));
            assert!(may_hold, "call {number} holds {key:?} after {answer:?}");
            let mut confirmed =
                later_of_xid(world, number).filter(|it| matches!(it.answer, Some(Ok(_))));
            let is_released = confirmed.any(|it| covers(&it.request, key, branch));
            assert!(!is_released, "call {number} holds {key:?} after its release");
        }
    }
}

fn later_of_xid(world: &World, number: usize) -> impl Iterator<Item = &Call> {
    world.calls[number + 1..].iter().filter(move |later| later.xid() == world.calls[number].xid())
}

fn is_cancelled(world: &World, number: usize) -> bool {
    later_of_xid(world, number).any(|later| later.request.cancels(&world.calls[number].request))
}

fn waits<'a>(table: &Table, calls: impl Iterator<Item = &'a Call>) -> BTreeSet<Wait> {
    let mut waits = BTreeSet::new();
    for call in calls.filter(|call| call.request.wants_rows()) {
        let wait = |key: &Key| {
            Some((call.xid()?.clone(), key.clone(), table.blocker(key, call.xid())?.xid.clone()))
        };
        waits.extend(call.keys.iter().filter_map(wait));
    }
    waits
}

fn key(resource: &str, table: &str, pk: &str) -> Key {
    (resource.parse().unwrap(), Row { table: table.into(), pk: pk.into() })
}
