//! A tab of the shared Chromium, driven through WebDriver.

use std::{fmt::Debug, time::Duration};

use reqwest::Method;
use serde_json::{Value, json};
use tokio::{
    sync::{Mutex, MutexGuard},
    time::{Instant, sleep},
};

use super::chromium::Chromium;
use crate::{
    api::{self, Api},
    database::PATIENCE,
};

// WebDriver's codes for the keys.
pub const ENTER: &str = "\u{e007}";
pub const ESCAPE: &str = "\u{e00c}";
pub const SHIFT: &str = "\u{e008}";
pub const TAB: &str = "\u{e004}";

static CHROMIUM: Mutex<Option<Chromium>> = Mutex::const_new(None);

pub struct Browser {
    http: reqwest::Client,
    session: String,
    _turn: MutexGuard<'static, Option<Chromium>>,
}

impl Browser {
    /// Waits for its turn, and opens a new tab. Call it first, or the test's waiters may time out.
    pub async fn new() -> Self {
        let mut turn = CHROMIUM.lock().await;
        if turn.is_none() {
            *turn = Some(Chromium::start().await);
        }
        let session = turn.as_ref().unwrap().session.clone();
        let browser = Self { http: api::client().build().unwrap(), session, _turn: turn };
        let tab = browser.post("/window/new", json!({ "type": "tab" })).await;
        browser.send(Method::DELETE, "/window", json!({})).await;
        browser.post("/window", json!({ "handle": tab["handle"] })).await;
        browser.devtools("Emulation.setFocusEmulationEnabled", json!({ "enabled": true })).await;
        browser.errors().await;
        browser
    }

    pub async fn visit(&self, api: &Api, query: &str) {
        self.post("/url", json!({ "url": format!("{}/{query}", api.server.url()) })).await;
    }

    pub async fn back(&self) {
        self.post("/back", json!({})).await;
    }

    pub async fn reload(&self) {
        self.post("/refresh", json!({})).await;
    }

    pub async fn click(&self, selector: &str) {
        self.post(&format!("{}/click", self.element(selector).await), json!({})).await;
    }

    /// Focuses an element, and types.
    pub async fn press(&self, selector: &str, keys: &str) {
        self.post(&format!("{}/value", self.element(selector).await), json!({ "text": keys }))
            .await;
    }

    /// Presses keys together, wherever the focus is.
    pub async fn strike(&self, keys: &[&str]) {
        let down = keys.iter().map(|key| json!({ "type": "keyDown", "value": key }));
        let up = keys.iter().rev().map(|key| json!({ "type": "keyUp", "value": key }));
        let keyboard =
            json!({ "type": "key", "id": "keys", "actions": Vec::from_iter(down.chain(up)) });
        self.post("/actions", json!({ "actions": [keyboard] })).await;
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        let script = format!("return {expression}");
        self.post("/execute/sync", json!({ "script": script, "args": [] })).await
    }

    /// A command of Chrome's DevTools protocol. What it sets ends with the tab.
    pub async fn devtools(&self, command: &str, parameters: Value) {
        self.post("/goog/cdp/execute", json!({ "cmd": command, "params": parameters })).await;
    }

    pub async fn resize(&self, width: u32, height: u32) {
        let size =
            json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        self.devtools("Emulation.setDeviceMetricsOverride", size).await;
    }

    /// Makes the requests whose URLs match fail, and no others.
    pub async fn block(&self, patterns: &[&str]) {
        self.devtools("Network.enable", json!({})).await;
        self.devtools("Network.setBlockedURLs", json!({ "urls": patterns })).await;
    }

    /// The texts of the visible elements that match.
    pub async fn texts(&self, selector: &str) -> Vec<String> {
        let texts = format!(
            "[...document.querySelectorAll({})].filter(e => e.checkVisibility()).map(e => e.textContent)",
            json!(selector)
        );
        serde_json::from_value(self.evaluate(&texts).await).unwrap()
    }

    /// Waits until the texts of the visible elements that match are as `expected`.
    pub async fn shows(&self, selector: &str, expected: &[impl AsRef<str> + Debug]) {
        let expected: Vec<&str> = expected.iter().map(AsRef::as_ref).collect();
        self.wait(selector, &expected, |texts| texts == expected).await;
    }

    /// Waits until a visible element that matches has `part` in its text.
    pub async fn says(&self, selector: &str, part: &str) {
        self.wait(selector, &part, |texts| texts.iter().any(|text| text.contains(part))).await;
    }

    /// Waits until no visible element matches.
    pub async fn lacks(&self, selector: &str) {
        self.wait(selector, &"nothing", <[String]>::is_empty).await;
    }

    /// Ends a test: no script has failed, and the content security policy has refused nothing.
    pub async fn finish(self) {
        assert_eq!(self.errors().await, [json!(null); 0]);
    }

    /// Those since the last call, without the server's refusals.
    async fn errors(&self) -> Vec<Value> {
        let log = self.post("/se/log", json!({ "type": "browser" })).await;
        let entries = log.as_array().unwrap().iter();
        entries.filter(|entry| entry["source"] != "network").cloned().collect()
    }

    async fn wait(&self, selector: &str, expected: &impl Debug, holds: impl Fn(&[String]) -> bool) {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let texts = self.texts(selector).await;
            if holds(&texts) {
                return;
            }
            if Instant::now() > deadline {
                let errors = self.errors().await;
                panic!("{selector} shows {texts:?}, not {expected:?}; errors: {errors:?}");
            }
            sleep(Duration::from_millis(50)).await;
        }
    }

    async fn element(&self, selector: &str) -> String {
        let found =
            self.post("/element", json!({ "using": "css selector", "value": selector })).await;
        let id = found.as_object().unwrap().values().next().unwrap();
        format!("/element/{}", id.as_str().unwrap())
    }

    async fn post(&self, command: &str, body: Value) -> Value {
        self.send(Method::POST, command, body).await
    }

    async fn send(&self, method: Method, command: &str, body: Value) -> Value {
        let request = self.http.request(method, format!("{}{command}", self.session));
        let reply = api::send(request.json(&body)).await;
        assert_eq!(reply.status, 200, "{command} {body}: {}", reply.text);
        serde_json::from_str::<Value>(&reply.text).unwrap()["value"].take()
    }
}
