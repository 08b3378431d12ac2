//! Whether everything that was said about one row fits into one order.

use std::cmp::Reverse;

use super::{Rule, Transaction, Violation};
use crate::checker::history::{Answer, Call, History, ROWS, Request, Row, Time, Xid};

/// The row was in some state for an unbroken time, which had begun by `begun_by` and lasted at
/// least until `until`. A single look has `until` before `begun_by`: its moment is between them.
#[derive(Clone, Copy)]
struct Claim<'a> {
    state: State,
    begun_by: Time,
    until: Time,
    call: &'a Call,
    release: Option<&'a Call>,
}

#[derive(Clone, Copy)]
enum State {
    Granted {
        fence: i64,
    },
    HeldBy(Xid),
    Free,
    /// Free, or held by the xid that asked.
    Lockable,
}

impl Claim<'_> {
    /// The only xid that can have held the row meanwhile.
    fn holder(&self) -> Option<Xid> {
        match self.state {
            State::Granted { .. } | State::Lockable => Some(self.call.xid),
            State::HeldBy(xid) => Some(xid),
            State::Free => None,
        }
    }

    fn fence(&self) -> Option<i64> {
        match self.state {
            State::Granted { fence } => Some(fence),
            _ => None,
        }
    }
}

pub fn judge<'a: 't, 't>(
    history: &'a History,
    of: impl Fn(Xid) -> &'t Transaction<'a>,
) -> Vec<Violation<'a>> {
    let mut claims = vec![Vec::new(); ROWS.len()];
    for call in &history.calls {
        for (row, state) in states(call) {
            let (until, release) = match call.request.takes(row) {
                Some(branch) if call.is_confirmed() => of(call.xid).held_until(call, branch, row),
                _ => (call.sent, None),
            };
            claims[usize::from(row)].push(Claim {
                state,
                begun_by: call.answered,
                until,
                call,
                release,
            });
        }
    }
    claims.into_iter().flat_map(judge_row).collect()
}

fn states(call: &Call) -> Vec<(Row, State)> {
    let named = call.answer.locks();
    let mut states: Vec<_> = named.iter().map(|lock| (lock.row, State::HeldBy(lock.xid))).collect();
    match (&call.request, &call.answer) {
        (Request::Acquire { rows, .. }, &Answer::Granted { fence }) => {
            states.extend(rows.iter().map(|&row| (row, State::Granted { fence })));
        }
        (Request::Check { rows, .. }, Answer::Lockable) => {
            states.extend(rows.iter().map(|&row| (row, State::Lockable)));
        }
        (_, Answer::Locks(_)) => {
            let unlisted = ROWS.filter(|&row| named.iter().all(|lock| lock.row != row));
            states.extend(unlisted.map(|row| (row, State::Free)));
        }
        _ => {}
    }
    states
}

/// A grant to another xid that had begun before a claim ended cannot come after that claim.
/// So it must have been over when the claim began, and must have had the smaller fence.
fn judge_row<'a>(mut claims: Vec<Claim<'a>>) -> Vec<Violation<'a>> {
    let grants: Vec<_> = claims.iter().copied().filter(|claim| claim.fence().is_some()).collect();
    let mut grants = grants.into_iter().peekable();
    claims.sort_by_key(|claim| claim.until);

    let (mut longest, mut highest) = (Leaders::default(), Leaders::default());
    let mut violations = Vec::new();
    for claim in claims {
        while let Some(grant) = grants.next_if(|grant| grant.begun_by < claim.until) {
            longest.admit(grant, |grant| grant.until);
            highest.admit(grant, Claim::fence);
        }
        let overlapping = longest.rival_of(&claim).filter(|rival| rival.until > claim.begun_by);
        let (rule, rival) = match (overlapping, claim.state) {
            (Some(rival), State::Free | State::Lockable) => (Rule::GrantKept, rival),
            (Some(rival), _) => (Rule::OneHolder, rival),
            (None, State::Granted { fence }) => match highest.rival_of(&claim) {
                Some(rival) if rival.fence() >= Some(fence) => (Rule::FencesRise, rival),
                _ => continue,
            },
            (None, _) => continue,
        };
        let calls = [Some(rival.call), rival.release, Some(claim.call), claim.release];
        violations.push(Violation::new(rule, calls.into_iter().flatten()));
    }
    violations
}

/// The greatest grant so far and the greatest of any other xid, so every claim has its rival here.
#[derive(Default)]
struct Leaders<'a>(Vec<Claim<'a>>);

impl<'a> Leaders<'a> {
    fn admit<K: Ord>(&mut self, grant: Claim<'a>, key: impl Fn(&Claim<'a>) -> K) {
        self.0.push(grant);
        self.0.sort_by_key(|leader| Reverse(key(leader)));
        self.0.dedup_by_key(|leader| leader.holder());
        self.0.truncate(2);
    }

    fn rival_of(&self, claim: &Claim) -> Option<Claim<'a>> {
        self.0.iter().copied().find(|leader| leader.holder() != claim.holder())
    }
}
