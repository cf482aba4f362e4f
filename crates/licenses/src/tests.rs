use crate::read;

/// Each feature as `name issued/in use/reserved/queued user@host:count...`.
fn summary(text: &str) -> Result<Vec<String>, String> {
    let features = read(text.as_bytes()).map_err(|error| error.0)?;
    let lines = features.into_iter().map(|(name, feature)| {
        let Some(it) = feature else { return format!("{name} error") };
        let head = format!("{name} {:?}/{}/{}/{}", it.issued, it.in_use, it.reserved, it.queued);
        it.checkouts
            .iter()
            .fold(head, |text, it| format!("{text} {}@{}:{}", it.user, it.host, it.count))
    });
    Ok(lines.collect())
}

#[test]
fn flexlm_with_all_its_kinds_of_line() {
    let text = "\u{feff}Users of features served by mlm:\r
Users of solve:  (Total of 9 licenses issued;  Total of 7 floating non-reserved licenses in use)\r
  \"solve\" v1, vendor: mlm, expiry: permanent(no expiration date)\r
    ana ash a display (v1) (keys/27000 11), start Mon 3/9 2:07, 4 licenses, PID: 5  (linger: 1 / 2)\r
    bo elm.lab (keys/27000 12), start Mon 3/9 2:08 (linger: 60)\r
\t2 RESERVATIONs for GROUP class (keys/27000)\r
    cy oak /dev/tty 1 (v1) (keys/27000 13) queued for 3 licenses\r
Users of old:  (Error: 3 licenses, unsupported by licensed server)\r
Users of view:  (Uncounted, node-locked)\r
    cy oak :0 (v1) (keys/27000 14), start Mon 3/9 2:09\r
Users of solve:  (Total of 1 license issued;  Total of 0 licenses in use)";
    let expected =
        ["old error", "solve Some(10)/7/2/3 ana@ash:4 bo@elm.lab:1", "view None/1/0/0 cy@oak:1"];
    assert_eq!(summary(text).unwrap(), expected);
}

#[test]
fn rlm_pools_add_up() {
    let text = "rlmutil v12.2
\tdraw v5.0, pool: 1
\t\tcount: 20, # res: 0, inuse: 2, exp: permanent
\t\tsoft limit: 9, total checkouts: 150
\tdraw v4.2
\t\tcount: 4, # reservations: 0, inuse: 1, exp: permanent
\tlook v1.0
\t\tUNCOUNTED, inuse: 0
\tdraw v5.0: ana b@lab@ash 2/0 at 03/17 08:12  (handle: 4c)";
    assert_eq!(summary(text).unwrap(), ["draw Some(24)/3/0/0 ana b@lab@ash:2", "look None/0/0/0"]);
}

#[test]
fn a_site_can_print_json_and_nothing_readable_is_an_error() {
    assert_eq!(
        summary(r#"{"a": {"issued": 3, "in_use": 1}, "b": "error"}"#).unwrap(),
        ["a Some(3)/1/0/0", "b error"]
    );
    assert!(summary(r#"{"a": {"issued": 3}}"#).unwrap_err().contains("in_use"));
    assert!(summary(r#"{"a": {"in_use": 3}}"#).unwrap_err().contains("issued"));
    assert_eq!(summary("").unwrap_err(), "it names no feature");
    let down = "Users of a: Cannot get users of a: No such feature exists. (-5,222)";
    assert_eq!(summary(down).unwrap_err(), down);
}

#[test]
fn a_server_that_is_listed_twice_counts_once_and_an_old_one_is_added_up() {
    let old = "License server status: 27000@keys\nUsers of X:  (Total of 6 licenses available)\n\
        ana ash /dev/tty (v5) (keys/27000 301), start Mon 3/9 22:07, 2 licenses\n";
    let feature = crate::read(old.repeat(2).as_bytes()).unwrap()["X"].clone().unwrap();
    assert_eq!((feature.issued, feature.in_use, feature.checkouts.len()), (Some(6), 2, 1));
}
