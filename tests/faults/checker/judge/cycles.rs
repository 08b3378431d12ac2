//! Whether each victim of a deadlock had a cycle, and had it to itself.

use std::ptr;

use super::{Rule, Transaction, Violation};
use crate::checker::history::{Answer, Call, History, Lock, Xid};

/// A victim, and for each edge of its cycle the calls that can have been that wait.
struct Cycle<'a> {
    victim: &'a Call,
    waits: Vec<Vec<&'a Call>>,
}

pub fn judge<'a: 't, 't>(
    history: &'a History,
    of: impl Fn(Xid) -> &'t Transaction<'a>,
) -> Vec<Violation<'a>> {
    let (mut violations, mut cycles) = (Vec::new(), Vec::<Cycle>::new());
    for victim in &history.calls {
        let Answer::Deadlock(edges) = &victim.answer else { continue };
        let cycle = Cycle::of(victim, edges, &of);
        let is_closed: bool = edges.last().is_some_and(|edge| edge.xid == victim.xid);
        if !is_closed || !cycle.can_have_stood() {
            let calls = cycle.waits.concat().into_iter().chain([victim]);
            violations.push(Violation::new(Rule::NoFalseVictim, calls));
            continue;
        }
        if let Some(other) = cycles.iter().find(|other| other.is_same_as(&cycle)) {
            violations.push(Violation::new(Rule::OneVictim, [other.victim, victim]));
        }
        cycles.push(cycle);
    }
    violations
}

impl<'a> Cycle<'a> {
    /// The victim waits for the first edge's row, and each edge's holder for the next one's.
    fn of<'t>(victim: &'a Call, edges: &[Lock], of: impl Fn(Xid) -> &'t Transaction<'a>) -> Self
    where
        'a: 't,
    {
        let mut waiters: Vec<&'a Call> = vec![victim];
        let mut waits: Vec<Vec<&'a Call>> = Vec::new();
        for edge in edges {
            waiters.retain(|call| {
                call.request.waits_for(edge.row)
                    && call.sent <= victim.answered
                    && victim.sent <= call.answered
            });
            waits.push(waiters);
            waiters = of(edge.xid).calls.clone();
        }
        Self { victim, waits }
    }

    /// Whether there is a moment at which all of its waits were under way.
    fn can_have_stood(&self) -> bool {
        self.waits.iter().flatten().map(|call| call.sent).any(|moment| {
            let is_under_way = |call: &&Call| call.sent <= moment && moment <= call.answered;
            self.waits.iter().all(|calls| calls.iter().any(is_under_way))
        })
    }

    fn is_same_as(&self, other: &Self) -> bool {
        self.waits.len() == other.waits.len()
            && self.waits.iter().flatten().all(|call| other.needs(call))
    }

    /// Whether one of its waits can have been no other call than this.
    fn needs(&self, call: &Call) -> bool {
        self.waits.iter().any(|calls| matches!(calls[..], [only] if ptr::eq(only, call)))
    }
}
