//! The force release, and who is offered it.

use serde_json::json;

use super::{
    XIDS,
    browser::{Browser, ENTER, ESCAPE},
    end,
};
use crate::api::{ADMIN, Api, READ, numbered};

/// From then on, each order stays in the network until `deliver()` is called.
const DELAY_ORDERS: &str =
    "void (window.realFetch = fetch, window.fetch = async (url, request) => {
    if (request.method === 'POST') await new Promise(resolve => window.deliver = resolve);
    return realFetch(url, request);
})";

async fn open_dialog(browser: &Browser, xid: &str, rows: &str) {
    browser.press(&format!("[data-release={xid}]"), ENTER).await;
    browser.says("#release", &format!("frees {rows}:")).await;
}

#[tokio::test]
async fn it_is_previewed_warned_of_and_offered_only_to_the_admin() {
    let browser = Browser::new().await;
    let api = Api::with_tokens().await;
    api.hold("ann", &numbered("orders", 12)).await;
    api.post("/v1/rollbacking", json!({ "xid": "ann" })).await.ok();
    browser.visit(&api, "").await;
    let sign_in = async |token: &str| {
        browser.says("#sign-in", "needs a token").await;
        browser.press("#token", &format!("{token}{ENTER}")).await;
    };
    sign_in("a-wrong-token").await;
    browser.says("#sign-in-problem", "does not know that token").await;

    sign_in(READ).await;
    browser.shows(XIDS, &["ann"]).await;
    browser.says("#audit-note", "admin role").await;
    browser.shows("#state, #sign-in, [data-release]", &["Live"]).await;
    browser.click("#sign-out").await;

    sign_in(ADMIN).await;
    open_dialog(&browser, "ann", "12 rows").await;
    for part in ["orders:001 in shop", "and 2 more rows", "has been rolling back", "newer data"] {
        browser.says("#release", part).await;
    }
    browser.click("#release-confirm").await;
    assert_eq!(api.column("/v1/transactions", "transactions", "rows").await, [12]);
    browser.press("#reason", &format!("<i>undone by hand{ENTER}")).await;
    browser.says("#orders .done", "Released 12 rows of ann.").await;
    browser.shows("#locks", &["No locks are held."]).await;
    let who_and_why = "#audit td:is([data-column=By], [data-column=Reason])";
    browser.shows(who_and_why, &["on-call", "<i>undone by hand"]).await;
    browser.finish().await;
}

#[tokio::test]
async fn the_focus_never_passes_to_another_transaction() {
    let browser = Browser::new().await;
    let api = Api::start(&[]).await;
    for xid in ["ann", "bob", "cy"] {
        api.hold(xid, &format!("orders:{xid}")).await;
    }
    browser.visit(&api, "").await;
    browser.shows(XIDS, &["ann", "bob", "cy"]).await;
    browser.evaluate("document.querySelector('[data-release=bob]').focus()").await;

    end(&api, "ann").await;
    browser.shows(XIDS, &["bob", "cy"]).await;
    assert_eq!(browser.evaluate("document.activeElement.dataset.release").await, "bob");

    end(&api, "bob").await;
    browser.shows(XIDS, &["cy"]).await;
    browser.strike(&[ENTER]).await;
    assert_eq!(browser.evaluate("document.querySelector('#release').open").await, false);
    browser.finish().await;
}

/// The same for every list, whatever comes, goes or changes places around the focus.
#[tokio::test]
async fn a_refresh_keeps_the_focus_on_its_item_in_any_order() {
    let browser = Browser::new().await;
    let api = Api::start(&[]).await;
    browser.visit(&api, "").await;
    let faults = "import('/console/dom.js').then(({ html, show }) => {
        const list = document.body.appendChild(html('div', { id: 'list' }));
        const draw = keys => show('list', ...[...keys].map(key => html('a', { href: '#' + key }, key)));
        const orders = ['', 'b', 'ac', 'abc', 'acb', 'bac', 'bca', 'cab', 'cba', 'dcxba'];
        return orders.flatMap(keys => [...'abc'].flatMap((focused, place) => {
            draw('abc');
            list.children[place].focus();
            draw(keys);
            const has = list.querySelector(':focus')?.textContent;
            const isRight = list.textContent === keys && has === (keys.includes(focused) ? focused : undefined);
            return isRight ? [] : [`${focused} in ${keys}`];
        }));
    })";
    assert_eq!(browser.evaluate(faults).await, json!([]));
    browser.finish().await;
}

#[tokio::test]
async fn the_preview_follows_the_transaction_and_the_outcome_is_what_happened() {
    let browser = Browser::new().await;
    let api = Api::start(&[]).await;
    for xid in ["ann", "bob", "cy", "di"] {
        api.hold(xid, &format!("orders:{xid}")).await;
    }
    browser.visit(&api, "").await;
    browser.evaluate(DELAY_ORDERS).await;
    let order = async || {
        browser.press("#reason", &format!("stuck{ENTER}")).await;
        browser.says("#orders", "cannot be taken back").await;
    };

    open_dialog(&browser, "ann", "1 row").await;
    api.hold("ann", "stock:1").await;
    browser.says("#release", "frees 2 rows").await;
    order().await;
    browser.lacks("#release-cancel").await;
    api.hold("ann", "stock:2").await;
    browser.evaluate("deliver()").await;
    browser.says("#orders .caution", "Released 3 rows of ann, not the 2 shown.").await;

    open_dialog(&browser, "bob", "1 row").await;
    order().await;
    end(&api, "bob").await;
    browser.evaluate("deliver()").await;
    browser.says("#orders .caution", "Nothing was freed: bob held no locks any more.").await;

    open_dialog(&browser, "cy", "1 row").await;
    end(&api, "cy").await;
    browser.says("#release", "cy holds no locks any more.").await;
    browser.shows("#release-confirm:disabled", &["Release the locks"]).await;
    browser.strike(&[ESCAPE]).await;

    open_dialog(&browser, "di", "1 row").await;
    order().await;
    browser.block(&["*/force-release"]).await;
    browser.evaluate("deliver()").await;
    browser.says("#orders .warning", "It is not known whether di was released.").await;
    assert_eq!(api.column("/v1/admin/audit", "entries", "xid").await, ["bob", "ann"]);
    browser.finish().await;
}
