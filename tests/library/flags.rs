//! `autoCommit`, `skipCheckLock` and the text that Seata's clients send them in.

use rowlock::{Acquire, Filter, Status};

use crate::stage::{Stage, acquire, on_one_and_two};

const IN_TRANSACTION: &str = r#"{"autoCommit":false}"#;
const SKIP_CHECK: &str = r#"{"skipCheckLock":true}"#;

fn with_data(request: Acquire, text: &str) -> Acquire {
    request.application_data(text).unwrap()
}

#[tokio::test]
async fn a_caller_in_a_local_transaction_fails_fast_if_any_holder_is_rolling_back() {
    on_one_and_two(async |stage| {
        stage.take("ann", 1, "stock:1").await;
        stage.take("cat", 1, "stock:2").await;
        assert_eq!(stage.mark("cat").await, "marked");
        let both = || acquire("bob", 1, "stock:1,2");

        assert_eq!(stage.ask(with_data(both(), IN_TRANSACTION)).await, "fail_fast with cat, ann");
        assert_eq!(stage.ask(both().auto_commit(false)).await, "fail_fast with cat, ann");
        assert_eq!(stage.ask(both()).await, "conflict with cat, ann");
        let only_anns = acquire("bob", 1, "stock:1").auto_commit(false);
        assert_eq!(stage.ask(only_anns).await, "conflict with ann");
    })
    .await;
}

#[tokio::test]
async fn a_flag_set_directly_wins_in_either_order() {
    let stage = Stage::new().await;
    stage.take("ann", 1, "stock:1").await;
    stage.mark("ann").await;
    let bob = || acquire("bob", 1, "stock:1");

    for request in [
        with_data(bob().auto_commit(true), IN_TRANSACTION),
        with_data(bob(), IN_TRANSACTION).auto_commit(true),
    ] {
        assert_eq!(stage.ask(request).await, "conflict with ann");
    }
}

#[tokio::test]
async fn skipping_the_check_changes_no_answer() {
    on_one_and_two(async |stage| {
        stage.take("ann", 1, "pairs:3_8").await;
        stage.grant(with_data(acquire("ann", 2, "pairs:3_8,3_9"), SKIP_CHECK)).await;
        assert_eq!(stage.held("ann").await, ["pairs:3_8", "pairs:3_9"]);

        let bob = || with_data(acquire("bob", 1, "pairs:3_8"), SKIP_CHECK);
        assert_eq!(stage.ask(bob()).await, "conflict with ann");
        stage.mark("ann").await;
        assert_eq!(stage.ask(bob().auto_commit(false)).await, "fail_fast with ann");
    })
    .await;
}

#[tokio::test]
async fn application_data_without_flags_means_the_defaults() {
    on_one_and_two(async |stage| {
        stage.take("ann", 1, "stock:1").await;
        stage.mark("ann").await;
        for text in ["", "hello", "null", "[false]", "{", r#"{"context":{"autoCommit":false}}"#] {
            assert_eq!(stage.ask(with_data(acquire("bob", 1, "stock:2"), text)).await, "granted");
            let refusal = stage.ask(with_data(acquire("bob", 1, "stock:1"), text)).await;
            assert_eq!(refusal, "conflict with ann", "{text}");
        }
    })
    .await;
}

#[test]
fn a_flag_that_is_no_boolean_is_named() {
    for flag in ["autoCommit", "skipCheckLock"] {
        for value in [r#""false""#, "0", "[]"] {
            let text = format!(r#"{{"{flag}":{value}}}"#);
            let refusal = acquire("ann", 1, "stock:1").application_data(&text).unwrap_err();
            assert_eq!(refusal.code(), "invalid");
            assert!(refusal.to_string().contains(flag), "{refusal}");
        }
    }
}

#[tokio::test]
async fn repeating_an_acquire_does_not_take_back_the_mark() {
    on_one_and_two(async |stage| {
        stage.take("ann", 1, "stock:1").await;
        stage.mark("ann").await;
        assert_eq!(stage.ask(acquire("ann", 1, "stock:1")).await, "granted");

        assert_eq!(stage.list(Filter::default()).await[0].status, Status::Rollbacking);
        let bob = acquire("bob", 1, "stock:1").auto_commit(false);
        assert_eq!(stage.ask(bob).await, "fail_fast with ann");
    })
    .await;
}
