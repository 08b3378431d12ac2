//! The console, in a real browser.

use serde_json::json;

use crate::{
    api::{ADMIN, Api, READ, acquire, numbered, with},
    browser::{Browser, ENTER},
    cluster::Cluster,
    database::{Database, eventually},
};

const PKS: &str = "#locks td[data-column='Primary key']";
const XIDS: &str = "#transactions td[data-column='xid']";

#[tokio::test]
async fn locks_are_filtered_and_paged_and_markup_stays_text() {
    let api = Api::start(&[]).await;
    let browser = Browser::open(api.server.url()).await;
    browser.shows("#locks", &["No locks are held."]).await;

    let markup = "<img src=x onerror=alert(1)>&xid=ann#";
    api.hold("ann", &numbered("orders", 30)).await;
    api.post("/v1/acquire", with(acquire(markup, "pages:<script>"), json!({ "owner": "<b>" })))
        .await
        .ok();
    let mut pks: Vec<String> = (1..=30).map(|pk| format!("{pk:03}")).collect();
    pks.push("<script>".to_owned());
    browser.shows(PKS, &pks[..25]).await;
    browser.shows(XIDS, &["ann", markup]).await;
    browser.press("#locks [rel=next]", ENTER).await;
    browser.shows(PKS, &pks[25..]).await;
    assert_eq!(
        browser.evaluate("document.querySelector('main :is(script, img, b)')").await,
        json!(null)
    );

    browser.press("#locks tr:last-child a", ENTER).await;
    browser.shows(XIDS, &[markup]).await;
    browser.shows(PKS, &["<script>"]).await;
    browser.back().await;
    browser.shows(PKS, &pks[25..]).await;

    browser.press("[name=table]", &format!(" orders {ENTER}")).await;
    browser.shows(PKS, &pks[..25]).await;
    assert_eq!(browser.evaluate("location.search").await, "?table=orders");
    browser.press("#locks [rel=next]", ENTER).await;
    browser.shows(PKS, &pks[25..30]).await;

    browser.visit(&format!("{}/?pk=%3Cscript%3E", api.server.url())).await;
    browser.shows(PKS, &["<script>"]).await;
    assert_eq!(browser.evaluate("document.querySelector('[name=pk]').value").await, "<script>");
    browser.press("[name=branch_id]", &format!("x{ENTER}")).await;
    browser.says("#locks", "invalid branch_id").await;
    assert_eq!(browser.errors().await, [json!(null); 0]);
}

#[tokio::test]
async fn contention_is_drawn_and_fits_a_narrow_screen() {
    let api = Api::start(&[]).await;
    api.hold("ann", "stock:7").await;
    api.hold("bob", "orders:1").await;
    for _ in 0..3 {
        api.post("/v1/acquire", acquire("di", "stock:7")).await.refused(409, "conflict");
    }
    let _waiters = (api.wait_for("bob", "stock:7").await, api.wait_for("cy", "orders:1").await);

    let browser = Browser::open(api.server.url()).await;
    browser.shows("#contended td", &["stock:7 shop", "3", "1", "orders:1 shop", "0", "1"]).await;
    let arrows = ["waits for stock:7, held by ann", "waits for orders:1, held by bob"];
    browser.shows("#waits .arrow text", &["stock:7", "orders:1"]).await;
    let titles = "[...document.querySelectorAll('#waits .arrow title')].map(e => e.textContent)";
    assert_eq!(browser.evaluate(titles).await, json!(arrows));
    browser.shows("#waits .holder .name", &["ann"]).await;
    browser.shows("#chart :is(.grants, .conflicts) polyline", &["", ""]).await;

    // A refresh leaves the keyboard's place alone.
    browser.evaluate("document.querySelector('#transactions a').focus()").await;
    api.hold("ed", &format!("orders:{}", "k".repeat(500))).await;
    browser.shows(XIDS, &["ann", "bob", "ed"]).await;
    assert_eq!(browser.evaluate("document.activeElement.textContent").await, "ann");

    let phone = json!({ "width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": false });
    let resize = json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": phone });
    browser.post("/goog/cdp/execute", resize).await;
    let fits = "innerWidth === 360 && document.documentElement.scrollWidth <= innerWidth";
    eventually(async || browser.evaluate(fits).await == true).await;
    assert_eq!(browser.errors().await, [json!(null); 0]);
}

#[tokio::test]
async fn a_force_release_is_previewed_warned_of_and_left_to_the_admin() {
    let api = Api::with_tokens().await;
    api.hold("ann", &numbered("orders", 12)).await;
    api.post("/v1/rollbacking", json!({ "xid": "ann" })).await.ok();
    let browser = Browser::open(api.server.url()).await;
    let sign_in = async |token: &str| {
        browser.says("#sign-in", "needs a token").await;
        browser.press("#token", &format!("{token}{ENTER}")).await;
    };
    let open = async || {
        browser.shows(XIDS, &["ann"]).await;
        browser.press("[data-release]", ENTER).await;
        browser.says("#release .warning", "its undo can overwrite newer data").await;
    };
    sign_in("a-wrong-token").await;
    browser.says("#sign-in-problem", "does not know that token").await;

    sign_in(READ).await;
    open().await;
    for part in ["frees 12 rows", "orders:001 in shop", "and 2 more rows"] {
        browser.says("#release", part).await;
    }
    browser.press("#reason", &format!("trying{ENTER}")).await;
    browser.says("#release-problem", "admin role").await;
    browser.click("#release-cancel").await;
    browser.click("#sign-out").await;

    sign_in(ADMIN).await;
    open().await;
    browser.click("#release-confirm").await;
    assert_eq!(api.column("/v1/transactions", "transactions", "rows").await, [12]);
    browser.press("#reason", &format!("<i>undone by hand{ENTER}")).await;
    browser.shows("#done", &["Released 12 rows of ann."]).await;
    browser.shows("#locks", &["No locks are held."]).await;
    browser.click("#trail summary").await;
    let who_and_why = "#audit td:is([data-column=By], [data-column=Reason])";
    browser.shows(who_and_why, &["on-call", "<i>undone by hand"]).await;
    assert_eq!(browser.errors().await, [json!(null); 0]);
}

#[tokio::test]
async fn the_console_says_when_the_database_or_the_server_is_away() {
    let mut cluster = Cluster::new().await;
    let api = Api::on(Database::at(cluster.url()).await, &["--request-timeout", "2s"]).await;
    let browser = Browser::open(api.server.url()).await;
    browser.shows("#state", &["Live"]).await;
    cluster.stop().await;
    browser.says("#outage", "The database is away").await;
    cluster.start().await;
    browser.shows("#state, #outage", &["Live"]).await;
    drop(api.server);
    browser.says("#outage", "The server does not answer").await;
}
