//! Small histories, each beside the nearest one that deserves the other verdict.

use std::time::Duration;

use super::{Rule, judge};
use crate::checker::history::{
    Absence,
    Answer::{self, *},
    Call, Coordinator, History, Lock,
    Request::{self, *},
    Time, Xid,
};

const ANN: Xid = 1;
const BOB: Xid = 2;
const TIMEOUT: Duration = Duration::from_secs(10);

const RELEASE: Request = ReleaseTransaction { close: false };
const CLOSE: Request = ReleaseTransaction { close: true };
const ANNS: Lock = Lock { row: 0, xid: ANN, rollbacking: false };

fn seconds(seconds: u64) -> Time {
    Time::from_secs(seconds)
}

/// A call at coordinator 0 that is sent at `second` and answered half a second later.
fn at(second: u64, xid: Xid, request: Request, answer: Answer) -> Call {
    let (sent, answered) = (seconds(second), seconds(second) + Duration::from_millis(500));
    Call { xid, coordinator: 0, request, answer, sent, answered }
}

impl Call {
    fn until(self, second: u64) -> Self {
        Self { answered: seconds(second), ..self }
    }

    fn via(self, coordinator: Coordinator) -> Self {
        Self { coordinator, ..self }
    }
}

fn acquire_as(branch: u8, lease: Option<Duration>) -> Request {
    Acquire { branch, rows: vec![0], wait: Duration::ZERO, lease, auto_commit: true }
}

fn acquire() -> Request {
    acquire_as(1, None)
}

fn grant(second: u64, xid: Xid, fence: i64) -> Call {
    at(second, xid, acquire(), Granted { fence })
}

fn release(second: u64, xid: Xid) -> Call {
    at(second, xid, RELEASE, Released(1))
}

fn seen_free(second: u64) -> Call {
    at(second, BOB, Check { rows: vec![0], wait: Duration::ZERO }, Lockable)
}

fn seen_held_by_ann(second: u64) -> Call {
    at(second, BOB, acquire(), Conflict(vec![ANNS]))
}

/// The rules that `calls` break, apart from the one about the end. Coordinator 8 is paused from
/// second 1 to 30, and coordinator 9 is killed at second 1.
fn broken(calls: impl Into<Vec<Call>>) -> Vec<Rule> {
    let absences = vec![
        Absence { coordinator: 8, during: seconds(1)..seconds(30) },
        Absence { coordinator: 9, during: seconds(1)..Time::MAX },
    ];
    let mut history = History { calls: calls.into(), absences };
    history.calls.sort_by_key(|call| call.answered);
    let mut rules: Vec<_> =
        judge(&history, TIMEOUT).iter().map(|violation| violation.rule).collect();
    rules.retain(|&rule| rule != Rule::EmptyAtTheEnd);
    rules.dedup();
    rules
}

#[test]
fn a_row_passes_on_only_once_its_release_has_been_sent() {
    assert_eq!(broken([grant(1, ANN, 1), release(2, ANN).until(9), grant(3, BOB, 2)]), []);
    assert_eq!(broken([grant(1, ANN, 1), grant(2, BOB, 2), release(3, ANN)]), [Rule::OneHolder]);
}

#[test]
fn a_slow_answer_may_report_a_grant_that_came_after_the_release() {
    assert_eq!(broken([grant(1, ANN, 1), grant(2, BOB, 2).until(9), release(3, ANN)]), []);
}

#[test]
fn a_release_frees_a_row_unless_it_is_known_to_have_changed_nothing() {
    let after =
        |answer| broken([grant(1, ANN, 1), at(2, ANN, RELEASE, answer).via(9), seen_free(3)]);
    assert_eq!(after(OutcomeUnknown), []);
    assert_eq!(after(Silence), []);
    assert_eq!(after(Unavailable), [Rule::GrantKept]);
}

#[test]
fn a_row_is_held_until_its_last_branch_lets_go() {
    let reentry = || at(2, ANN, acquire_as(2, None), Granted { fence: 2 });
    let let_go = |second, branch| at(second, ANN, ReleaseBranch(branch), Released(0));
    assert_eq!(
        broken([grant(1, ANN, 1), reentry(), let_go(3, 1), seen_free(5)]),
        [Rule::GrantKept]
    );
    assert_eq!(broken([grant(1, ANN, 1), reentry(), let_go(3, 1), seen_held_by_ann(5)]), []);
    assert_eq!(broken([grant(1, ANN, 1), reentry(), let_go(3, 1), let_go(4, 2), seen_free(5)]), []);
}

#[test]
fn a_release_in_doubt_may_strike_a_later_grant_unless_it_was_settled() {
    let doubtful = |coordinator| at(1, ANN, RELEASE, OutcomeUnknown).via(coordinator);
    assert_eq!(broken([doubtful(1), grant(2, ANN, 1), seen_free(3)]), []);
    assert_eq!(broken([doubtful(0), grant(2, ANN, 1), seen_free(3)]), [Rule::GrantKept]);
}

#[test]
fn an_acquire_in_doubt_may_outlive_a_release_at_another_coordinator() {
    let doubtful = |coordinator| at(1, ANN, acquire(), OutcomeUnknown).via(coordinator);
    assert_eq!(broken([doubtful(1), release(2, ANN), seen_held_by_ann(3)]), []);
    assert_eq!(broken([doubtful(0), release(2, ANN), seen_held_by_ann(3)]), [Rule::ReleaseKept]);
}

#[test]
fn only_a_close_stops_the_acquire_of_a_killed_coordinator() {
    let after = |ending| {
        let unanswered = at(1, ANN, acquire(), Silence).via(9);
        broken([unanswered, at(2, ANN, ending, Released(0)), seen_held_by_ann(3)])
    };
    assert_eq!(after(RELEASE), []);
    assert_eq!(after(CLOSE), [Rule::ReleaseKept]);
}

#[test]
fn a_refusal_may_name_a_holder_that_was_released_while_it_ran() {
    assert_eq!(broken([grant(1, ANN, 1), seen_held_by_ann(2).until(9), release(3, ANN)]), []);
    assert_eq!(
        broken([grant(1, ANN, 1), release(2, ANN), seen_held_by_ann(3)]),
        [Rule::ReleaseKept]
    );
}

#[test]
fn a_listed_transaction_holds_something() {
    let listed = || at(3, BOB, ListTransactions, Transactions(vec![ANN]));
    assert_eq!(broken([grant(1, ANN, 1), listed()]), []);
    assert_eq!(broken([grant(1, ANN, 1), release(2, ANN), listed()]), [Rule::ReleaseKept]);
}

#[test]
fn unavailable_means_that_nothing_was_taken() {
    let after = |answer| broken([at(1, ANN, acquire(), answer), seen_held_by_ann(2)]);
    assert_eq!(after(OutcomeUnknown), []);
    assert_eq!(after(Unavailable), [Rule::RefusalTakesNothing]);
}

#[test]
fn a_refused_acquire_shows_only_while_it_runs_and_only_if_its_row_can_have_gone() {
    let refused = |lease| at(1, ANN, acquire_as(1, lease), Closed).until(5);
    let mark = || at(0, ANN, MarkRollbacking, OutcomeUnknown);
    assert_eq!(broken([refused(Some(seconds(2))), seen_held_by_ann(2)]), []);
    assert_eq!(broken([refused(None), seen_held_by_ann(2), at(3, ANN, CLOSE, Released(1))]), []);
    assert_eq!(broken([mark(), refused(None), seen_held_by_ann(2)]), [Rule::RefusalTakesNothing]);
    assert_eq!(
        broken([refused(Some(seconds(2))), seen_held_by_ann(6)]),
        [Rule::RefusalTakesNothing]
    );
}

#[test]
fn a_lease_protects_a_row_from_the_request_on_and_no_longer() {
    let leased = || at(1, ANN, acquire_as(1, Some(seconds(5))), Granted { fence: 1 }).until(3);
    assert_eq!(broken([leased(), grant(4, BOB, 2)]), [Rule::OneHolder]);
    assert_eq!(broken([leased(), grant(6, BOB, 2)]), []);
}

#[test]
fn only_a_confirmed_renewal_or_mark_outlasts_a_lease() {
    let after = |request, answer| {
        let leased = at(1, ANN, acquire_as(1, Some(seconds(5))), Granted { fence: 1 });
        broken([leased, at(4, ANN, request, answer), seen_free(7)])
    };
    assert_eq!(after(Renew(seconds(5)), Done), [Rule::GrantKept]);
    assert_eq!(after(Renew(seconds(5)), OutcomeUnknown), []);
    assert_eq!(after(MarkRollbacking, Done), [Rule::GrantKept]);
    assert_eq!(after(MarkRollbacking, OutcomeUnknown), []);
}

#[test]
fn fences_follow_the_order_of_holding_even_where_the_requests_overlap() {
    let with = |fence| broken([grant(1, BOB, fence).until(9), grant(2, ANN, 5), release(3, ANN)]);
    assert_eq!(with(6), []);
    assert_eq!(with(4), [Rule::FencesRise]);
    assert_eq!(with(5), [Rule::FencesRise]);
}

#[test]
fn fences_are_not_compared_where_either_holder_may_have_been_first() {
    let bobs = grant(1, BOB, 4).until(9);
    assert_eq!(broken([bobs, release(2, BOB).until(9), grant(3, ANN, 5), release(4, ANN)]), []);
}

#[test]
fn a_closed_xid_is_granted_only_a_repeat() {
    let mark = || at(2, ANN, MarkRollbacking, Done);
    let other_branch = at(3, ANN, acquire_as(2, None), Granted { fence: 2 });
    assert_eq!(broken([grant(1, ANN, 1), mark(), grant(3, ANN, 2)]), []);
    assert_eq!(broken([grant(1, ANN, 1), mark(), other_branch]), [Rule::ClosedStaysClosed]);
    assert_eq!(broken([mark(), grant(3, ANN, 2)]), [Rule::ClosedStaysClosed]);
}

#[test]
fn a_mark_covers_an_acquire_that_raced_it() {
    let listed = |rollbacking| {
        let listing = at(5, BOB, ListLocks, Locks(vec![Lock { rollbacking, ..ANNS }]));
        broken([grant(1, ANN, 1).until(4), at(2, ANN, MarkRollbacking, Done), listing])
    };
    assert_eq!(listed(true), []);
    assert_eq!(listed(false), [Rule::ClosedStaysClosed]);
}

#[test]
fn a_forced_release_is_final_and_audited() {
    let after = |request, answer| {
        broken([
            grant(1, ANN, 1),
            at(2, ANN, ForceRelease, Released(1)),
            at(3, ANN, request, answer),
        ])
    };
    assert_eq!(after(MarkRollbacking, Closed), []);
    assert_eq!(after(MarkRollbacking, Done), [Rule::ClosedStaysClosed]);
    assert_eq!(after(ListAudit, AuditEntries(1)), []);
    assert_eq!(after(ListAudit, AuditEntries(0)), [Rule::HonestAnswer]);
}

#[test]
fn a_refusal_needs_grounds() {
    for answer in [Closed, Conflict(Vec::new()), Unexpected("500".into())] {
        assert_eq!(broken([at(1, ANN, acquire(), answer)]), [Rule::HonestAnswer]);
    }
}

#[test]
fn only_a_pause_or_a_kill_excuses_a_late_or_missing_answer() {
    let call = |coordinator, answer, until| {
        broken([at(2, ANN, RELEASE, answer).via(coordinator).until(until)])
    };
    assert_eq!(call(0, Unavailable, 12), []);
    assert_eq!(call(0, Unavailable, 13), [Rule::AnsweredInTime]);
    assert_eq!(call(0, Silence, 3), [Rule::AnsweredInTime]);
    assert_eq!(call(8, Unavailable, 40), []);
    assert_eq!(call(8, Unavailable, 41), [Rule::AnsweredInTime]);
    assert_eq!(call(9, Silence, 3), []);
}

#[test]
fn a_history_ends_with_an_empty_listing() {
    let ending_with = |locks| {
        let calls =
            vec![at(1, ANN, acquire(), OutcomeUnknown), at(2, BOB, ListLocks, Locks(locks))];
        let history = History { calls, absences: Vec::new() };
        judge(&history, TIMEOUT).first().map(|violation| violation.rule)
    };
    assert_eq!(ending_with(vec![]), None);
    assert_eq!(ending_with(vec![ANNS]), Some(Rule::EmptyAtTheEnd));
}
