//! Chromium, driven over WebDriver.

use std::fs::File;
use std::process::{Child, Command};

use serde_json::{Value, json};
use ureq::Agent;

use crate::lab::Lab;
use crate::run::until;

const TAB: &str = "\u{e004}";
const ENTER: &str = "\u{e007}";

pub struct Browser {
    driver: Child,
    session: String,
}

pub fn agent() -> Agent {
    Agent::config_builder().http_status_as_error(false).proxy(None).max_redirects(0).build().into()
}

impl Browser {
    pub fn start(lab: &Lab) -> Self {
        let mut driver = Command::new("chromedriver");
        driver
            .arg("--port=0")
            .current_dir(lab.path(""))
            .env("HOME", lab.path(""))
            .env("TMPDIR", lab.path(""));
        let driver = driver.stdout(File::create(lab.path("driver.log")).unwrap()).spawn().unwrap();
        let port = || {
            Some(
                lab.read("driver.log")
                    .split_once("successfully on port ")?
                    .1
                    .split_once('.')?
                    .0
                    .to_owned(),
            )
        };
        until("chromedriver to listen", || port().is_some());
        let mut browser =
            Self { driver, session: format!("http://127.0.0.1:{}/session", port().unwrap()) };
        let flags = [
            "--headless",
            "--no-sandbox",
            "--disable-dev-shm-usage",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        let opened = browser.post("", json!({ "capabilities": { "alwaysMatch": { "goog:chromeOptions": { "args": flags } } } }));
        browser.session += &format!("/{}", opened["sessionId"].as_str().unwrap());
        browser
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        let mut response = agent().post(format!("{}{path}", self.session)).send_json(body).unwrap();
        let mut answer: Value = response.body_mut().read_json().unwrap();
        assert!(response.status().is_success(), "{answer}");
        answer["value"].take()
    }

    pub fn open(&self, url: &str) {
        self.post("/url", json!({ "url": url }));
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    /// Without reloading the page.
    #[track_caller]
    pub fn await_text(&self, selector: &str, text: &str) {
        let shown = format!(
            "[...document.querySelectorAll({selector:?})].map(it => it.innerText ?? it.textContent).join()"
        );
        until(&format!("{text:?} in {selector}"), || {
            self.evaluate(&shown).as_str().unwrap().contains(text)
        });
    }

    pub fn press(&self, key: &str) {
        let strokes = ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key }));
        self.post(
            "/actions",
            json!({ "actions": [{ "type": "key", "id": "keys", "actions": strokes }] }),
        );
    }

    /// By keyboard alone.
    #[track_caller]
    pub fn choose(&self, text: &str) {
        until(&format!("the focus to reach {text}"), || {
            self.press(TAB);
            self.evaluate("document.activeElement.textContent") == text
        });
        self.press(ENTER);
    }

    /// The browser's complaints, like those of a script or of the content policy.
    pub fn errors(&self) -> Vec<Value> {
        let entries = self.post("/se/log", json!({ "type": "browser" }));
        entries.as_array().unwrap().iter().filter(|it| it["level"] == "SEVERE").cloned().collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = agent().delete(&self.session).call();
        let _ = self.driver.kill().and(self.driver.wait());
    }
}
