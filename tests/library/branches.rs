//! Re-entry, and what each kind of release frees.

use futures_util::future::join_all;
use rowlock::{BranchId, Filter};

use crate::stage::{Stage, acquire, acquire_in, on_one_and_two, release};

#[tokio::test]
async fn an_xid_may_take_its_rows_again_from_any_branch() {
    on_one_and_two(async |stage| {
        stage.take("ann", 1, "orders:1,2;stock:9").await;
        stage.take("ann", 1, "orders:1,2;stock:9").await;
        stage.take("ann", 2, "orders:2,3").await;
        assert_eq!(stage.held("ann").await, ["orders:1", "orders:2", "orders:3", "stock:9"]);
    })
    .await;
}

#[tokio::test]
async fn a_row_outlasts_the_branch_that_took_it_first() {
    on_one_and_two(async |stage| {
        for branch in [30, 20, 10] {
            stage.take("ann", branch, "orders:1").await;
        }
        assert_eq!(stage.release_branch("ann", 30).await, 0);
        assert_eq!(stage.ask(acquire("bob", 1, "orders:1")).await, "conflict with ann");
        assert_eq!(stage.list(Filter::default()).await[0].branch_id, BranchId::from(20));

        assert_eq!(stage.release_branch("ann", 20).await, 0);
        assert_eq!(stage.release_branch("ann", 10).await, 1);
        assert_eq!(stage.ask(acquire("bob", 1, "orders:1")).await, "granted");
    })
    .await;
}

#[tokio::test]
async fn a_later_branch_frees_only_what_no_other_branch_has() {
    on_one_and_two(async |stage| {
        stage.take("ann", 1, "orders:1").await;
        stage.take("ann", 2, "orders:1,2").await;
        assert_eq!(stage.release_branch("ann", 2).await, 1);
        assert_eq!(stage.look_as("bob", "orders:1").await, "held by ann");
        assert_eq!(stage.look_as("bob", "orders:2").await, "free");
    })
    .await;
}

#[tokio::test]
async fn a_repeated_reentry_needs_one_release() {
    on_one_and_two(async |stage| {
        for branch in [1, 2, 2, 1, 2] {
            stage.take("ann", branch, "orders:1").await;
        }
        assert_eq!(stage.release_branch("ann", 2).await, 0);
        assert_eq!(stage.release_branch("ann", 1).await, 1);
    })
    .await;
}

#[tokio::test]
async fn branches_that_come_and_go_all_at_once_leave_nothing_behind() {
    on_one_and_two(async |stage| {
        for _ in 0..10 {
            join_all((0..8).map(|branch| stage.take("ann", branch, "orders:1,2"))).await;
            let freed = join_all((1..8).map(|branch| stage.release_branch("ann", branch))).await;
            assert_eq!(freed, [0; 7]);

            stage.take("ann", 1, "orders:1,2").await;
            let freed = join_all((0..2).map(|branch| stage.release_branch("ann", branch))).await;
            assert_eq!(freed.iter().sum::<u64>(), 2);
            assert!(stage.held("ann").await.is_empty());
        }
    })
    .await;
}

#[tokio::test]
async fn two_xids_may_use_one_branch_id() {
    on_one_and_two(async |stage| {
        stage.take("ann", 7, "orders:1").await;
        stage.take("bob", 7, "orders:2").await;
        assert_eq!(stage.release_branch("ann", 7).await, 1);
        assert_eq!(stage.look("orders:1,2").await, "held by bob");
    })
    .await;
}

#[tokio::test]
async fn branch_ids_that_differ_in_the_last_of_64_bits_are_different() {
    on_one_and_two(async |stage| {
        for branch in [(1 << 53) + 1, i64::MAX, i64::MIN] {
            stage.take("ann", branch, "orders:1").await;
            assert_eq!(stage.release_branch("ann", branch ^ 1).await, 0);
            assert_eq!(stage.release_branch("ann", branch).await, 1);
        }
    })
    .await;
}

#[tokio::test]
async fn a_release_by_xid_or_branch_reaches_every_resource() {
    on_one_and_two(async |stage| {
        for branch in [1, 2] {
            for place in ["shop", "billing"] {
                stage.grant(acquire_in(place, "ann", branch, &format!("orders:{branch}"))).await;
            }
        }
        assert_eq!(stage.release_branch("ann", 1).await, 2);
        assert_eq!(stage.release("ann").await, 2);
        assert!(stage.held("ann").await.is_empty());
    })
    .await;
}

#[tokio::test]
async fn releasing_rows_frees_the_callers_own_whichever_branches_took_them() {
    on_one_and_two(async |stage| {
        stage.take("ann", 1, "orders:1,2").await;
        stage.take("ann", 2, "orders:2").await;
        stage.grant(acquire_in("billing", "ann", 3, "orders:2")).await;
        stage.take("bob", 1, "orders:3").await;

        assert_eq!(stage.release_rows("ann", "orders:2,3,4").await, 1);

        assert_eq!(stage.look("orders:2").await, "free");
        assert_eq!(stage.held("ann").await, ["orders:2", "orders:1"], "billing's, then shop's");
        assert_eq!(stage.held("bob").await, ["orders:3"]);
    })
    .await;
}

#[tokio::test]
async fn a_release_that_comes_twice_spares_the_next_holder() {
    on_one_and_two(async |stage| {
        assert_eq!(stage.release("ann").await, 0);
        stage.take("ann", 1, "orders:1").await;
        assert_eq!(stage.release_branch("ann", 1).await, 1);
        stage.take("bob", 1, "orders:1").await;

        assert_eq!(stage.release_branch("ann", 1).await, 0);
        assert_eq!(stage.release_rows("ann", "orders:1").await, 0);
        assert_eq!(stage.release("ann").await, 0);
        assert_eq!(stage.held("bob").await, ["orders:1"]);
    })
    .await;
}

#[tokio::test]
async fn a_refusal_never_rests_on_a_holder_that_was_released_elsewhere() {
    let stage = Stage::of(2).await;
    let [here, there] = &stage.coordinators[..] else { unreachable!() };
    for _ in 0..20 {
        here.acquire(acquire("ann", 1, "orders:1")).await.unwrap();
        here.acquire(acquire("bob", 1, "orders:1")).await.unwrap_err();
        there.release_transaction(release("ann")).await.unwrap();
        here.acquire(acquire("bob", 1, "orders:1")).await.unwrap();
        assert_eq!(stage.release("bob").await, 1);
    }
}
