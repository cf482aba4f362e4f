//! `rota web`: its guards, its API, and its pages in a browser.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use nix::unistd::User;
use serde_json::{Value, json};

use crate::browser::{Browser, agent};
use crate::lab::{GATE, Lab};
use crate::run::{Run, must_skip};

struct Web {
    process: Child,
    origin: String,
    token: String,
}

impl Web {
    fn start(lab: &Lab, command: &mut Command) -> Self {
        let process = command.stdout(File::create(lab.path("address")).unwrap()).spawn().unwrap();
        let line = lab.await_lines("address", 1).remove(0);
        let (origin, token) = line.split_once("/?token=").unwrap();
        Self { process, origin: origin.into(), token: token.into() }
    }

    fn url(&self, path: &str) -> String {
        format!("{}{path}?token={}", self.origin, self.token)
    }

    /// The status and the body.
    fn ask(&self, method: &str, url: &str, headers: &[(&str, &str)], body: &str) -> (u16, String) {
        let request = ureq::http::Request::builder()
            .method(method)
            .uri(url)
            .header("content-type", "application/json");
        let request =
            headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let mut response = agent().run(request.body(body).unwrap()).unwrap();
        (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
    }

    fn get(&self, path: &str) -> (u16, String) {
        self.ask("GET", &self.url(path), &[], "")
    }

    fn post(&self, path: &str, body: Value) -> (u16, String) {
        self.ask(
            "POST",
            &format!("{}{path}", self.origin),
            &[("authorization", &format!("Bearer {}", self.token))],
            &body.to_string(),
        )
    }
}

impl Drop for Web {
    fn drop(&mut self) {
        let _ = self.process.kill().and(self.process.wait());
    }
}

#[test]
fn only_the_token_on_loopback_from_its_own_pages_is_let_in() {
    let lab = Lab::of(1);
    let (web, id) = (Web::start(&lab, &mut lab.rota(1, "web")), lab.submit(1, "--hold", "true"));
    let (cancel, bare) = (web.url("/jobs/1/cancel"), format!("{}/jobs/1/cancel", web.origin));
    for (method, url, header, status) in [
        ("POST", &bare, ("accept", "*/*"), 401),
        ("POST", &format!("{bare}?token="), ("authorization", "Bearer wrong"), 401),
        ("POST", &cancel, ("origin", "http://127.0.0.1:1"), 403),
        ("POST", &cancel, ("origin", "null"), 403),
        ("POST", &cancel, ("host", "localhost.example"), 403),
        ("GET", &cancel, ("accept", "*/*"), 405),
    ] {
        assert_eq!(web.ask(method, url, &[header], "").0, status, "{header:?}");
    }
    assert_eq!(lab.job(1, &id)["state"], "held");
    let tunnel = [("host", "localhost:9"), ("origin", "http://localhost:9")];
    assert_eq!(web.ask("POST", &cancel, &tunnel, "").0, 303);
    assert_eq!(lab.job(1, &id)["state"], "cancelled");
    lab.rota(1, "web --listen 0.0.0.0:0").fails(2, "ssh -L");
}

#[test]
fn a_script_can_submit_and_follow_a_job_by_the_described_api() {
    let lab = Lab::of(1);
    let web = Web::start(&lab, &mut lab.rota(1, "web"));
    let job = json!({ "script": "\u{feff}#!/bin/sh\r\n#SBATCH -J fit\r\necho $1 $ROTA_CPUS\r\n", "command": ["got"], "options": ["--cpus", "2", "--hold"] });
    let answer = r#"{"id":1,"warnings":["script has Windows line endings; the job runs a copy without them"]}"#;
    assert_eq!(web.post("/api/jobs", job), (201, answer.into()));
    assert_eq!(web.post("/api/jobs/1/release", Value::Null).0, 204);
    assert_eq!(lab.ended(1, "1")["name"], "fit");
    assert_eq!(web.get("/api/jobs/1/log"), (200, "got 2\n".into()));
    assert_eq!(web.get("/api/jobs/1").1.trim_end(), lab.rota(1, "job 1 --json").ok());
    assert_eq!(web.get("/api/jobs/7").0, 404);
    for (job, cause) in [
        (json!({}), "give a `script`"),
        (json!({ "cmd": ["true"] }), "unknown field"),
        (json!({ "command": ["true"], "options": ["--cpus=9"] }), "no box can give"),
    ] {
        let (status, body) = web.post("/api/jobs", job);
        assert!(status == 400 && body.contains(cause), "{body}");
    }
    let description: Value = serde_json::from_str(&web.get("/api/openapi.json").1).unwrap();
    let paths =
        description["paths"].as_object().unwrap().iter().filter(|(_, it)| it["get"].is_object());
    assert_eq!(
        paths.map(|(path, _)| web.get(&path.replace("{id}", "1")).0).collect::<Vec<_>>(),
        [200; 7]
    );
}

#[test]
fn a_dashboard_can_do_only_what_its_user_can() {
    if must_skip("the test of another user's dashboard", &["root"]) {
        return;
    }
    let (lab, nobody) = (Lab::of(1), User::from_name("nobody").unwrap().unwrap());
    lab.share_binary();
    lab.submit(1, "", &format!("echo secret; {GATE}"));
    lab.await_lines("rota-1.out", 1);
    let web =
        Web::start(&lab, lab.rota(1, "web").uid(nobody.uid.as_raw()).gid(nobody.gid.as_raw()));
    assert_eq!(
        [web.get("/api/jobs/1/log").0, web.post("/jobs/1/cancel", Value::Null).0],
        [403, 403]
    );
    for path in ["/jobs/1", "/api/jobs/1", "/timeline"] {
        assert!(matches!(web.get(path), (200, body) if !body.contains("secret")));
    }
    web.post("/api/jobs", json!({ "command": ["id", "-un"] }));
    assert_eq!(lab.await_lines("rota-2.out", 1), ["nobody"]);
}

#[test]
fn the_pages_stay_live_and_usable_by_keyboard_through_the_leaders_death() {
    if must_skip("the test of the dashboard", &["chromedriver"]) {
        return;
    }
    let (lab, markup) = (Lab::of(3), "<img src=x onerror=document.title=1>");
    lab.policy("licenses.matlab.total = 1");
    let leader = lab.leader(1);
    let node = leader % 3 + 1;
    let (web, browser) = (Web::start(&lab, &mut lab.rota(node, "web")), Browser::start(&lab));
    browser.open(&web.url("/"));
    browser.await_text("main", "Nothing runs or waits");
    let options =
        format!("--license matlab --on n{node} --time 5m --name '{markup}' --comment '{markup}'");
    let talker =
        lab.submit(node, &options, &format!("echo '{markup}'; {GATE}; echo later; sleep 600"));
    let waiter = lab.submit(node, "--license matlab", "true");
    browser.await_text(".jobs", markup);
    browser.await_text(".jobs", "matlab");

    lab.kill(leader);
    browser.await_text("#nodes", &format!("n{leader}\tdown"));
    browser.await_text("#nodes", "leader");
    let has_no_markup = || assert_eq!(browser.evaluate("document.images.length"), 0);
    has_no_markup();
    for (tab, text) in [
        ("Timeline", "Runs and bookings"),
        ("Licenses", "1 task waiting"),
        ("Shares", "Past use"),
        ("Report", "By user"),
        ("Queue", "Nodes"),
    ] {
        browser.choose(tab);
        browser.await_text("main", text);
        has_no_markup();
    }
    browser.choose(&waiter);
    for (button, state) in [("Hold", "held"), ("Release", "pending"), ("Cancel", "cancelled")] {
        browser.await_text("button", button);
        browser.choose(button);
        browser.await_text("#story .badge", state);
        assert_eq!(lab.job(node, &waiter)["state"], state);
    }
    browser.open(&web.url(&format!("/jobs/{talker}")));
    browser.await_text("#log", markup);
    lab.open_gate();
    browser.await_text("#log", "later");
    has_no_markup();
    assert_eq!(browser.errors(), [Value::Null; 0]);

    lab.kill(node % 3 + 1);
    browser.await_text(".alert", "This is stale");
    drop(web);
    browser.await_text("header", "rota web does not answer");
}
