//! Headless Chromium, driven through chromedriver's WebDriver interface.

use std::{fmt::Debug, process::Stdio, time::Duration};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::{Pid, geteuid},
};
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    time::{Instant, sleep},
};

use crate::{api, database::PATIENCE};

/// WebDriver's code for the key.
pub const ENTER: &str = "\u{e007}";

/// A browser with an empty profile, killed on drop.
pub struct Browser {
    driver: Child,
    http: reqwest::Client,
    session: String,
    _profile: TempDir,
}

impl Browser {
    pub async fn open(url: &str) -> Self {
        let profile = tempfile::tempdir().unwrap();
        let mut command = Command::new("chromedriver");
        command.arg("--port=0").env("TMPDIR", profile.path()).process_group(0);
        let spawned = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
        let mut driver = spawned.expect("the tests need Chromium and chromedriver on the PATH");
        let mut lines = BufReader::new(driver.stdout.as_mut().unwrap()).lines();
        let port = loop {
            let line = lines.next_line().await.unwrap().expect("chromedriver names its port");
            if let Some((_, port)) = line.split_once("successfully on port ") {
                break port.trim_end_matches('.').to_owned();
            }
        };

        let mut args = vec![
            "--headless",
            "--window-size=1280,900",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--disable-background-networking",
            "--disable-component-update",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        if geteuid().is_root() {
            args.push("--no-sandbox");
        }
        let options = json!({
            "goog:chromeOptions": { "args": args },
            "goog:loggingPrefs": { "browser": "SEVERE" },
            "timeouts": { "implicit": PATIENCE.as_secs() * 1000 },
        });
        let (http, session) =
            (api::client().build().unwrap(), format!("http://127.0.0.1:{port}/session"));
        let mut browser = Self { driver, http, session, _profile: profile };
        let started = browser.post("", json!({ "capabilities": { "alwaysMatch": options } })).await;
        browser.session += &format!("/{}", started["sessionId"].as_str().unwrap());
        browser.visit(url).await;
        browser
    }

    pub async fn visit(&self, url: &str) {
        self.post("/url", json!({ "url": url })).await;
    }

    pub async fn back(&self) {
        self.post("/back", json!({})).await;
    }

    pub async fn click(&self, selector: &str) {
        self.post(&format!("{}/click", self.element(selector).await), json!({})).await;
    }

    pub async fn press(&self, selector: &str, keys: &str) {
        self.post(&format!("{}/value", self.element(selector).await), json!({ "text": keys }))
            .await;
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        let script = format!("return {expression}");
        self.post("/execute/sync", json!({ "script": script, "args": [] })).await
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

    /// The errors of scripts and of the content security policy, but not the server's refusals.
    pub async fn errors(&self) -> Vec<Value> {
        let log = self.post("/se/log", json!({ "type": "browser" })).await;
        log.as_array()
            .unwrap()
            .iter()
            .filter(|entry| entry["source"] != "network")
            .cloned()
            .collect()
    }

    async fn wait(&self, selector: &str, expected: &impl Debug, holds: impl Fn(&[String]) -> bool) {
        let texts = format!(
            "[...document.querySelectorAll({})].filter(e => e.checkVisibility()).map(e => e.textContent)",
            json!(selector)
        );
        let deadline = Instant::now() + PATIENCE;
        loop {
            let texts: Vec<String> = serde_json::from_value(self.evaluate(&texts).await).unwrap();
            if holds(&texts) {
                return;
            }
            assert!(Instant::now() < deadline, "{selector} shows {texts:?}, not {expected:?}");
            sleep(Duration::from_millis(50)).await;
        }
    }

    async fn element(&self, selector: &str) -> String {
        let found =
            self.post("/element", json!({ "using": "css selector", "value": selector })).await;
        let id = found.as_object().unwrap().values().next().unwrap();
        format!("/element/{}", id.as_str().unwrap())
    }

    pub async fn post(&self, command: &str, body: Value) -> Value {
        let request = self.http.request(Method::POST, format!("{}{command}", self.session));
        let reply = api::send(request.json(&body)).await;
        assert_eq!(reply.status, 200, "{command} {body}: {}", reply.text);
        serde_json::from_str::<Value>(&reply.text).unwrap()["value"].take()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // The browser would outlive its driver, and is in the process group that was made for it.
        if let Some(pid) = self.driver.id() {
            killpg(Pid::from_raw(pid.cast_signed()), Signal::SIGKILL).ok();
        }
    }
}
