//! One holder for each row, all rows or none, durably and with rising fences.

use futures_util::future::join_all;
use rowlock::{BranchId, Filter, Status};

use crate::{
    stage::{Stage, acquire, acquire_in, check, many, on_one_and_two, xid},
    triggers::Gate,
};

#[tokio::test]
async fn a_row_is_refused_until_its_holder_lets_go() {
    on_one_and_two(async |stage| {
        stage.take("ann", 1, "orders:1").await;
        assert_eq!(stage.ask(acquire("bob", 1, "orders:1")).await, "conflict with ann");
        assert_eq!(stage.release("ann").await, 1);
        assert_eq!(stage.ask(acquire("bob", 1, "orders:1")).await, "granted");
    })
    .await;
}

#[tokio::test]
async fn a_refusal_and_a_check_say_who_is_in_the_way() {
    on_one_and_two(async |stage| {
        stage.grant(acquire("10.0.0.4:8091:5521", 88, "orders:17").owner("checkout")).await;

        let refusal = stage.locks().acquire(acquire("bob", 1, "orders:16,17")).await.unwrap_err();
        let checked = stage.locks().check(check("orders:16,17").xid(xid("bob"))).await.unwrap();

        assert!(!checked.lockable);
        for holders in [refusal.holders(), &checked.holders] {
            let [lock] = holders else { panic!("{holders:?}") };
            assert_eq!(lock.row_key, "shop^^^orders^^^17");
            assert_eq!(lock.xid, xid("10.0.0.4:8091:5521"));
            assert_eq!((lock.transaction_id, lock.branch_id), (Some(5521), BranchId::from(88)));
            assert_eq!((lock.owner.as_deref(), lock.status), (Some("checkout"), Status::Locked));
        }
        let who = "orders:17 in shop is held by 10.0.0.4:8091:5521 (branch 88, checkout)";
        assert!(refusal.to_string().starts_with(who), "{refusal}");
    })
    .await;
}

#[tokio::test]
async fn a_refusal_names_sixteen_holders_at_most_and_rollbacking_ones_first() {
    let stage = Stage::new().await;
    stage.take("ann", 1, &many("orders", 40)).await;
    stage.take("zoe", 1, "stock:1").await;
    stage.mark("zoe").await;
    let everything = format!("{};stock:1", many("orders", 40));

    let refusal = stage.locks().acquire(acquire("bob", 1, &everything)).await.unwrap_err();
    let checked = stage.locks().check(check(&everything)).await.unwrap();

    for holders in [refusal.holders(), &checked.holders] {
        assert_eq!((holders.len(), holders[0].xid.as_str()), (16, "zoe"));
    }
}

#[tokio::test]
async fn a_refused_acquire_takes_nothing() {
    on_one_and_two(async |stage| {
        stage.take("ann", 1, "orders:5").await;
        assert_eq!(stage.ask(acquire("bob", 1, "orders:4,5,6")).await, "conflict with ann");
        assert!(stage.held("bob").await.is_empty());
        assert_eq!(stage.look("orders:4,6").await, "free");
    })
    .await;
}

#[tokio::test]
async fn a_refused_acquire_neither_frees_nor_reenters_what_its_xid_held() {
    on_one_and_two(async |stage| {
        stage.take("ann", 1, "orders:4").await;
        stage.take("bob", 1, "orders:5").await;
        assert_eq!(stage.ask(acquire("ann", 2, "orders:4,5,6")).await, "conflict with bob");
        assert_eq!(stage.held("ann").await, ["orders:4"]);

        assert_eq!(stage.release_branch("ann", 1).await, 1);
        assert_eq!(stage.look("orders:4").await, "free");
    })
    .await;
}

#[tokio::test]
async fn a_rival_that_is_itself_refused_is_never_named_as_a_holder() {
    let stage = Stage::new().await;
    stage.take("ann", 1, "stock:0").await;
    for round in 0..50 {
        let doomed = stage.ask(acquire("bob", 1, &format!("orders:{round};stock:0")));
        let sound = stage.ask(acquire("cat", 1, &format!("orders:{round}")));
        assert!(doomed.await.starts_with("conflict"));
        assert_eq!(sound.await, "granted");
    }
}

#[tokio::test]
async fn one_pk_in_another_table_or_resource_is_another_row() {
    on_one_and_two(async |stage| {
        stage.take("ann", 1, "orders:1").await;
        assert_eq!(stage.ask(acquire_in("billing", "bob", 1, "orders:1")).await, "granted");
        assert_eq!(stage.ask(acquire("cat", 1, "stock:1")).await, "granted");
    })
    .await;
}

#[tokio::test]
async fn a_check_reserves_nothing_and_overlooks_only_the_askers_rows() {
    on_one_and_two(async |stage| {
        assert_eq!(stage.look_as("ann", "orders:1").await, "free");
        stage.take("bob", 1, "orders:1").await;
        assert_eq!(stage.look_as("bob", "orders:1").await, "free");
        assert_eq!(stage.look_as("ann", "orders:1").await, "held by bob");
        assert_eq!(stage.look("orders:1").await, "held by bob");
        assert_eq!(stage.look("").await, "free");
    })
    .await;
}

#[tokio::test]
async fn of_eight_racers_for_a_row_exactly_one_wins() {
    on_one_and_two(race_for_rows).await;
}

/// 200 rounds of 8 racers give 200 grants, 1,400 conflicts that name the winner, and no error.
pub async fn race_for_rows(stage: &Stage) {
    for round in 0..200 {
        let name = |racer| format!("racer-{round}-{racer}");
        let racers = (0..8).map(|racer| stage.ask(acquire(&name(racer), 1, "prize:1")));
        let answers = join_all(racers).await;

        let winner = answers.iter().position(|answer| answer == "granted").expect("a winner");
        let mut expected = vec![format!("conflict with {}", name(winner)); 8];
        expected[winner] = "granted".to_owned();
        assert_eq!(answers, expected);
        assert_eq!(stage.release(&name(winner)).await, 1);
    }
}

#[tokio::test]
async fn a_grant_survives_a_restart() {
    let mut stage = Stage::new().await;
    let before = stage.take("ann", 1, "orders:1,2").await;
    stage.take("ann", 2, "orders:2").await;

    stage.restart().await;

    assert_eq!(stage.ask(acquire("bob", 1, "orders:1")).await, "conflict with ann");
    assert_eq!(stage.release_branch("ann", 1).await, 1);
    assert_eq!(stage.held("ann").await, ["orders:2"]);
    assert!(stage.take("bob", 1, "orders:1").await > before);
}

#[tokio::test]
async fn nothing_is_granted_before_its_commit() {
    let stage = Stage::new().await;
    let gate = Gate::shut(&stage.database).await;
    let answer = tokio::spawn(stage.ask(acquire("ann", 1, "gate:1")));
    gate.reached().await;

    assert!(stage.list(Filter::default()).await.is_empty());
    assert!(!answer.is_finished());

    gate.open().await;
    assert_eq!(answer.await.unwrap(), "granted");
    assert_eq!(stage.count("lock_table").await, 1);
}

#[tokio::test]
async fn a_commit_that_fails_is_neither_a_grant_nor_a_conflict() {
    let stage = Stage::new().await;
    let fail = "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql
                    AS $$ BEGIN RAISE disk_full; END $$;
                CREATE CONSTRAINT TRIGGER fail AFTER INSERT ON lock_table INITIALLY DEFERRED
                    FOR EACH ROW EXECUTE FUNCTION fail()";
    stage.sql(fail).await;
    assert_eq!(stage.ask(acquire("ann", 1, "orders:1")).await, "unavailable");

    stage.sql("DROP TRIGGER fail ON lock_table").await;
    assert_eq!(stage.ask(acquire("bob", 1, "orders:1")).await, "granted");
}

#[tokio::test]
async fn the_fence_rises_with_each_new_holder() {
    on_one_and_two(async |stage| {
        let mut fences = Vec::new();
        for name in ["ann", "bob", "ann", "cat"] {
            let first = stage.take(name, 1, "orders:1").await;
            let repeated = stage.take(name, 1, "orders:1").await;
            assert!(fences.iter().all(|earlier| *earlier < first.min(repeated)));
            fences.extend([first, repeated]);
            stage.release(name).await;
        }
    })
    .await;
}
