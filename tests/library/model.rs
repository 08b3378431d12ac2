//! Random scripts get the same answers from two coordinators as from a map in memory.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::try_join_all;
use proptest::{
    collection::{btree_set, vec},
    prelude::*,
    test_runner::TestCaseResult,
};
use rowlock::{
    Acquire, Check, Filter, Lock, MarkRollbacking, ReleaseRows, Resource, Rows, Status, Xid,
};

use crate::stage::{Stage, resource, seeded, told, xid};

/// Transactions, resources and pks are small numbers, so that they meet often.
type Id = u8;

#[derive(Clone, Debug)]
enum Step {
    Acquire { branch: i64, place: Id, pks: BTreeSet<Id>, auto_commit: bool },
    Check { place: Id, pks: BTreeSet<Id> },
    ReleaseBranch(i64),
    ReleaseRows { place: Id, pks: BTreeSet<Id> },
    Release,
    Close,
    Mark,
    Force,
}

fn script() -> impl Strategy<Value = Vec<(Id, Step)>> {
    let rows = || (0..2u8, btree_set(0..5u8, 0..4));
    let step = prop_oneof![
        20 => (0..3i64, rows(), any::<bool>()).prop_map(|(branch, (place, pks), auto_commit)| {
            Step::Acquire { branch, place, pks, auto_commit }
        }),
        4 => rows().prop_map(|(place, pks)| Step::Check { place, pks }),
        8 => (0..3i64).prop_map(Step::ReleaseBranch),
        4 => rows().prop_map(|(place, pks)| Step::ReleaseRows { place, pks }),
        3 => Just(Step::Release),
        1 => prop_oneof![Just(Step::Close), Just(Step::Mark), Just(Step::Mark), Just(Step::Force)],
    ];
    vec((0..4u8, step), 0..60)
}

struct Held {
    who: Id,
    /// In the order in which they took the row.
    branches: Vec<i64>,
    status: Status,
}

/// One script's share of the table, and what it should contain.
struct Model<'a> {
    stage: &'a Stage,
    prefix: String,
    held: BTreeMap<(Id, Id), Held>,
    /// The step that last changed why each closed xid is closed.
    closed: BTreeMap<Id, Step>,
    /// Every grant of a row so far, as (row, xid, fence).
    grants: Vec<((Id, Id), Id, i64)>,
}

impl Model<'_> {
    fn xid(&self, who: Id) -> Xid {
        xid(&format!("{}-{who}", self.prefix))
    }

    fn resource(&self, place: Id) -> Resource {
        resource(&format!("{}-{place}", self.prefix))
    }

    /// The locks that should be in the way of `who`, as (pk, xid).
    fn rivals(&self, who: Id, place: Id, pks: &BTreeSet<Id>) -> BTreeSet<(String, Xid)> {
        let held = pks.iter().filter_map(|pk| Some((pk, self.held.get(&(place, *pk))?)));
        let rivals = held.filter(|(_, held)| held.who != who);
        rivals.map(|(pk, held)| (pk.to_string(), self.xid(held.who))).collect()
    }

    /// Frees the rows of `who` that `goes` picks, and counts them.
    fn free(&mut self, who: Id, mut goes: impl FnMut((Id, Id), &mut Held) -> bool) -> u64 {
        let before = self.held.len();
        self.held.retain(|row, held| held.who != who || !goes(*row, held));
        (before - self.held.len()) as u64
    }

    async fn acquire(&mut self, who: Id, step: &Step) -> TestCaseResult {
        let &Step::Acquire { branch, place, ref pks, auto_commit } = step else { unreachable!() };
        let request = Acquire::new(self.xid(who), branch, self.resource(place), rows(pks));
        let answer = self.stage.locks().acquire(request.auto_commit(auto_commit)).await;

        let held = || pks.iter().map(|pk| self.held.get(&(place, *pk)));
        let is_repeat =
            held().all(|held| held.is_some_and(|h| h.who == who && h.branches.contains(&branch)));
        let is_closed = self.closed.contains_key(&who) && !is_repeat;
        let blocks_undo = held().flatten().any(|h| h.who != who && h.status == Status::Rollbacking);
        let rivals = self.rivals(who, place, pks);

        match answer {
            Err(refusal) if refusal.code() == "closed" => prop_assert!(is_closed),
            Err(refusal) => {
                let expected = if blocks_undo && !auto_commit { "fail_fast" } else { "conflict" };
                prop_assert_eq!(refusal.code(), expected);
                prop_assert!(!rivals.is_empty());
                prop_assert_eq!(named(refusal.holders()), rivals);
            }
            Ok(grant) => {
                prop_assert!(rivals.is_empty() && !is_closed);
                prop_assert_eq!(grant.fence.is_none(), pks.is_empty());
                for (row, fence) in
                    pks.iter().map(|pk| (place, *pk)).zip(grant.fence.iter().cycle())
                {
                    let mut earlier = self.grants.iter().filter(|g| g.0 == row && g.1 != who);
                    prop_assert!(earlier.all(|grant| grant.2 < *fence));
                    self.grants.push((row, who, *fence));
                    let new = Held { who, branches: Vec::new(), status: Status::Locked };
                    let branches = &mut self.held.entry(row).or_insert(new).branches;
                    if !branches.contains(&branch) {
                        branches.push(branch);
                    }
                }
            }
        }
        Ok(())
    }

    async fn mark(&mut self, who: Id) -> TestCaseResult {
        let answer = self.stage.locks().mark_rollbacking(MarkRollbacking::new(self.xid(who))).await;
        let allowed: &[&str] = match self.closed.entry(who).or_insert(Step::Mark) {
            Step::Mark => &["marked"],
            Step::Force => &["closed: forced"],
            // The owner has ended it itself, so there is no loss to tell it of.
            _ => &["marked", "closed: released", "closed: forced"],
        };
        let answer = told(answer, "marked");
        prop_assert!(allowed.contains(&&*answer), "{}", answer);
        for held in self.held.values_mut().filter(|held| held.who == who) {
            held.status = Status::Rollbacking;
        }
        Ok(())
    }

    async fn play(&mut self, who: Id, step: &Step) -> TestCaseResult {
        let (stage, xid) = (self.stage, self.xid(who));
        let (released, expected) = match step {
            Step::Acquire { .. } => return self.acquire(who, step).await,
            Step::Mark => return self.mark(who).await,
            Step::Check { place, pks } => {
                let check = Check::new(self.resource(*place), rows(pks)).xid(xid);
                let answer = stage.locks().check(check).await?;
                prop_assert_eq!(answer.lockable, answer.holders.is_empty());
                prop_assert_eq!(named(&answer.holders), self.rivals(who, *place, pks));
                return Ok(());
            }
            Step::ReleaseBranch(branch) => {
                let expected = self.free(who, |_, held| {
                    held.branches.retain(|other| other != branch);
                    held.branches.is_empty()
                });
                (stage.release_branch(xid.as_str(), *branch).await, expected)
            }
            Step::ReleaseRows { place, pks } => {
                let request = ReleaseRows::new(xid, self.resource(*place), rows(pks));
                let expected = self.free(who, |row, _| row.0 == *place && pks.contains(&row.1));
                (stage.locks().release_rows(request).await?.rows, expected)
            }
            Step::Release => (stage.release(xid.as_str()).await, self.free(who, |_, _| true)),
            Step::Close | Step::Force => {
                if matches!(self.closed.get(&who), None | Some(Step::Mark)) {
                    self.closed.insert(who, step.clone());
                }
                let released = match step {
                    Step::Close => stage.close(xid.as_str()).await,
                    _ => stage.force(xid.as_str()).await,
                };
                (released, self.free(who, |_, _| true))
            }
        };
        prop_assert_eq!(released, expected);
        Ok(())
    }

    async fn compare_tables(&self) -> TestCaseResult {
        for place in 0..2 {
            let listed = self.stage.list(Filter::default().resource(self.resource(place))).await;
            let listed = listed.into_iter().map(|l| (l.pk, l.xid, l.branch_id.into(), l.status));
            let expected = self.held.range((place, 0)..=(place, Id::MAX)).map(|(row, held)| {
                (row.1.to_string(), self.xid(held.who), held.branches[0], held.status)
            });
            prop_assert_eq!(listed.collect::<Vec<_>>(), expected.collect::<Vec<_>>());
        }
        Ok(())
    }
}

fn rows(pks: &BTreeSet<Id>) -> Rows {
    Rows::from_pairs(pks.iter().map(|pk| ("t", pk.to_string()))).unwrap()
}

fn named(holders: &[Lock]) -> BTreeSet<(String, Xid)> {
    holders.iter().map(|lock| (lock.pk.clone(), lock.xid.clone())).collect()
}

async fn play(stage: &Stage, script: &[(Id, Step)]) -> TestCaseResult {
    let prefix = format!("{:x}", rand::random::<u64>());
    let (held, closed, grants) = Default::default();
    let mut model = Model { stage, prefix, held, closed, grants };
    for (who, step) in script {
        model.play(*who, step).await?;
    }
    model.compare_tables().await
}

#[test]
fn random_scripts_agree_with_a_model_in_memory() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let stage = runtime.block_on(Stage::of(2));
    // Scripts that share nothing run side by side, so that their requests meet in batches.
    let outcome = seeded(12).run(&vec(script(), 0..32), |scripts| {
        let plays = scripts.iter().map(|script| play(&stage, script));
        runtime.block_on(try_join_all(plays)).map(drop)
    });
    outcome.unwrap();
}
