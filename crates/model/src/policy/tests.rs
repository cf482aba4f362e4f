use std::time::Duration;

use crate::{Amendment, Measure, Policy, PolicyError};

fn parse(text: &str) -> Result<Policy, PolicyError> {
    text.to_owned().try_into()
}

#[test]
fn line_ends_and_letter_case_do_not_matter() {
    for text in [
        "node_lease = \"3s\"\n[licenses.matlab]\ntotal = 4\n[[class]]\nname = 'a'\nlimit.user.matlab = 1",
        "\u{feff}Node_Lease = \"3S\"\r\n[Licenses.MATLAB]\r\nTOTAL = 4\r\n[[Class]]\r\nName = 'A'\r\nLimit.USER.Matlab = 1",
    ] {
        let policy = parse(text).unwrap();
        assert_eq!(policy.node_lease, Duration::from_secs(3));
        assert_eq!(policy.total(&"Matlab".parse().unwrap()), 4);
        assert_eq!(policy.limits[0].to_string(), "the limit user.matlab = 1 of the class a");
    }
    assert_eq!(parse(""), Ok(Policy::default()));
}

#[test]
#[rustfmt::skip]
fn an_error_names_its_line_its_key_and_the_remedy() {
    for (text, expected) in [
        ("\n[licences.matlab]", "line 2, key licences.matlab: \"licences\" is unknown; the nearest is \"licenses\""),
        ("[[class]]\nname = 'a'\nwhen = { atached = true }", "line 3, key class.a.when.atached: \"atached\" is unknown; the nearest is \"attached\""),
        ("licenses.matlab.total = 1\nlimit.user.matlb = 1", "line 2, key limit.user.matlb: \"matlb\" is unknown; the nearest is \"matlab\""),
        ("limit.users.cpus = 1", "the nearest is \"user\""),
        ("limit.group.cpus = 1", "name the group"),
        ("limit.user.memory = 4", "key limit.user.memory: write memory like"),
        ("limit.node.submitted = 4", "limit this for a user"),
        ("[licenses.a]\ntotal = -1", "line 2, key licenses.a.total: write a whole number"),
        ("[licenses]\nmatlab = 4", "like `total = 4`"),
        ("[resources.io]", "either `per_node` or `total`"),
        ("resources.gpus.total = 1", "counted already"),
        ("nodes.ash.resources.io = 1", "defines nothing"),
        ("node_lease = 300", "line 1, key node_lease: write a duration in quotes"),
        ("\n\nkill_grace = \"soon\"", "line 3, key kill_grace: not a duration"),
        ("node_lease = \"0s\"", "at least one second"),
        ("share.weights.ana = 0", "write a weight"),
        ("[[class]]\nname = 'a'\nheadroom = true", "line 3, key class.a.headroom: say how much"),
        ("[[class]]\nname = 'a'\ndefault_time = '2h'\nmax_time = '1h'", "more than the class's"),
        ("[[class]]\nname = 'a'\n[[class]]\nname = 'A'", "line 4"),
        ("[licenses.\"a b\"]\ntotal = 1", "a name is up to 64"),
        ("[licenses.A]\ntotal = 1\n[licenses.a]\ntotal = 2", "twice"),
        (&format!("{}a = 1", "a.".repeat(100_000)), "line 1"),
    ] {
        let message = parse(text).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn admins_are_users_or_groups() {
    let policy = parse("admins = ['ana', '@staff']").unwrap();
    assert!(policy.makes_admin("ana", &[]));
    assert!(policy.makes_admin("bo", &["staff".into()]));
    assert!(!policy.makes_admin("staff", &["ana".into()]));
}

#[test]
fn a_users_own_weight_comes_before_their_groups() {
    let policy = parse("share.weights = { Ana = 0.5, '@a' = 2, '@b' = 3 }").unwrap();
    let groups = ["a", "b"].map(String::from);
    assert_eq!([policy.weight("ana", &groups), policy.weight("bo", &groups)], [0.5, 3.0]);
    assert_eq!(policy.weight("bo", &[]), 1.0);
}

#[test]
fn the_room_of_a_class_follows_from_its_limits() {
    for (limits, cpus) in [
        ("total.jobs = 4, job.nodes = 2", 8),
        ("total.jobs = 2, total.cpus = 6", 6),
        ("total.jobs = 2, total.cpus = 6, job.cpus = 2", 4),
    ] {
        let policy =
            parse(&format!("class = [{{ name = 'a', headroom = true, limit = {{ {limits} }} }}]"));
        assert_eq!(policy.unwrap().classes[0].room, [(Measure::Cpus, cpus)], "{limits}");
    }
}

#[test]
#[rustfmt::skip]
fn only_the_named_settings_change() {
    let class = "[[class]]\nName = 'Short'\nwhen = { max_time = '1h' }\n";
    for (before, words, after) in [
        ("", "licenses.matlab.total=4", Ok("[licenses.matlab]\ntotal = 4\n")),
        ("licenses.a.total = 1\n", "licenses.b.total=2", Ok("licenses.a.total = 1\n\n[licenses.b]\ntotal = 2\n")),
        ("# ours\n[Licenses.A]\nTotal = 1  # paid\n", "licenses.a.total=2", Ok("# ours\n[Licenses.A]\nTotal = 2  # paid\n")),
        ("[licenses.a]\ntotal = 1\n", "node_lease=9m admins=['ana']", Ok("node_lease = \"9m\"\nadmins = ['ana']\n[licenses.a]\ntotal = 1\n")),
        ("licenses = { a.total = 1 }\n", "licenses.b.total=2 licenses.a", Ok("licenses = { b = { total = 2 } }\n")),
        ("node_lease = '9m'\n[licenses.a]\ntotal = 1\n", "licenses.a.total", Ok("node_lease = '9m'\n")),
        ("", "class.long.priority=1", Ok("[[class]]\nname = \"long\"\npriority = 1\n")),
        (class, "class.short.when.max_time=2h", Ok("[[class]]\nName = 'Short'\nwhen = { max_time = \"2h\" }\n")),
        (class, "class.short", Ok("")),
        ("", "admins=ana,bo voters.bar=[laptop]", Ok("admins = [\"ana\", \"bo\"]\n\n[voters]\nbar = [\"laptop\"]\n")),
        ("admins = ['ana']\n", "admins+=bo,ana", Ok("admins = [\"ana\", \"bo\"]\n")),
        ("", "admins+=bo", Ok("admins = [\"bo\"]\n")),
        ("", "node_lease=soon", Err("not a duration")),
        ("[licenses.a]\ntotal = 1\n# count = 'user'\n", "licenses.b.total=2", Ok("[licenses.a]\ntotal = 1\n# count = 'user'\n\n[licenses.b]\ntotal = 2\n")),
        ("class = [{ name = 'a' }]", "class.a.priority=2", Ok("[[class]]\nname = 'a'\npriority = 2\n")),
        ("", "share.weights.@staff=3 licenses.class.total=2", Ok("[share.weights]\n\"@staff\" = 3\n\n[licenses.class]\ntotal = 2\n")),
        ("# ours\norder = 'fair'\n# why\nkill_grace = '9s'\n", "order", Ok("# ours\n# why\nkill_grace = '9s'\n")),
        (class, "class.long", Err("no setting class.long")),
        ("node_lease = '9m'", "node_lease.x=1", Err("write a duration")),
        ("", "licenses.a.totl=1", Err("the nearest is \"total\"")),
    ] {
        let read = |word: &str| word.parse().map_or_else(|_| Amendment::Unset(word.parse().unwrap()), Amendment::Set);
        let amended = Policy::try_from(before.to_owned()).unwrap().amended(&Vec::from_iter(words.split(' ').map(read)));
        match after {
            Ok(text) => assert_eq!(amended.unwrap().source(), text),
            Err(text) => assert!(amended.unwrap_err().to_string().contains(text), "{words}"),
        }
    }
}

#[test]
fn a_new_class_takes_nothing_of_the_one_before() {
    let text = "[[class]]\nname = 'a'\n[class.limit.user]\njobs = 1\n[class.when]\nnamed = true\n[class.limit.total]\njobs = 5";
    let old = Policy::try_from(text.to_owned()).unwrap();
    let new = old.amended(&[Amendment::Set("class.b.when.named=true".parse().unwrap())]).unwrap();
    assert_eq!((new.classes.len(), new.limits), (2, old.limits));
}

#[test]
fn any_example_can_be_added_to_any_other() {
    let files = std::fs::read_dir("../../deploy").unwrap().map(|entry| entry.unwrap().path());
    let files = files.filter(|path| path.extension().is_some_and(|it| it == "toml"));
    let examples =
        Vec::from_iter(files.map(|path| parse(&std::fs::read_to_string(path).unwrap()).unwrap()));
    assert!(examples.len() > 10);
    for (old, more) in examples.iter().flat_map(|old| examples.iter().map(move |it| (old, it))) {
        let new = old.amended(&[Amendment::Add(more.clone().into())]).unwrap();
        let (mut expected, mut settings) = (old.settings(), new.settings());
        expected.extend(more.settings());
        [&mut expected, &mut settings].into_iter().for_each(|all| _ = all.remove("classes"));
        assert_eq!(settings, expected, "{}", new.source());
        let mut comments = old.source().lines().filter(|line| line.starts_with('#'));
        assert!(comments.all(|line| new.source().contains(line)), "{}", new.source());
    }
}
