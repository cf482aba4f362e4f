//! Changing single settings of a policy, and leaving the rest of its text as it was written.

use std::collections::BTreeSet;
use std::str::FromStr;

use toml_edit::{ArrayOfTables, DocumentMut, Item, Key, Table, TableLike, Value};

use super::source::DEEPEST;
use super::{Policy, PolicyError};

/// A setting's path, like `licenses.matlab.total`. A class goes by its name: `class.short.priority`.
#[derive(Clone, Debug)]
pub struct SettingKey(Vec<String>);

/// `KEY=VALUE`.
#[derive(Clone, Debug)]
pub struct Setting(SettingKey, Value);

#[derive(Clone, Debug)]
pub enum Amendment {
    Set(Setting),
    Unset(SettingKey),
}

impl FromStr for SettingKey {
    type Err = &'static str;

    /// A shell strips the quotes that TOML wants around a part like `@staff`.
    fn from_str(text: &str) -> Result<Self, &'static str> {
        let parts = match text.contains(['"', '\'']) {
            true => Key::parse(text).unwrap_or_default().iter().map(|it| it.get().into()).collect(),
            false => Vec::from_iter(text.split('.').map(|part| part.trim().to_ascii_lowercase())),
        };
        let is_sound = (1..=DEEPEST).contains(&parts.len()) && !parts.contains(&String::new());
        is_sound.then_some(Self(parts)).ok_or("write a key like licenses.matlab.total")
    }
}

impl FromStr for Setting {
    type Err = &'static str;

    /// A shell strips quotes, so whatever is no TOML value is text.
    fn from_str(text: &str) -> Result<Self, &'static str> {
        let (key, value) = text
            .split_once('=')
            .ok_or("write KEY=VALUE as one word, like licenses.matlab.total=4")?;
        Ok(Self(key.parse()?, value.trim().parse().unwrap_or_else(|_| value.trim().into())))
    }
}

impl Policy {
    /// Only the outcome has to be valid, so settings that need one another can come together.
    pub fn amended(&self, amendments: &[Amendment]) -> Result<Self, PolicyError> {
        let mut text = self.source.clone();
        for amendment in amendments {
            let mut document: DocumentMut = text.parse()?;
            match amendment {
                Amendment::Set(Setting(SettingKey(path), value)) => set(&mut document, path, value)
                    .ok_or_else(|| PolicyError::NoPlaceFor(path.join(".")))?,
                Amendment::Unset(SettingKey(path)) => {
                    unset(&mut document, path).ok_or_else(|| PolicyError::NotSet(path.join(".")))?
                }
            }
            text = with_comments_of(&text, &document.to_string());
        }
        text.trim_start_matches('\n').to_owned().try_into()
    }
}

/// toml_edit removes the comments above an item with it, though they may be about another.
fn with_comments_of(old: &str, new: &str) -> String {
    let (kept, mut rest) = (BTreeSet::from_iter(new.lines()), new.lines().peekable());
    let is_lost = |line: &str| line.trim_start().starts_with('#') && !kept.contains(line);
    let mut lines =
        Vec::from_iter(old.lines().filter(|line| rest.next_if_eq(line).is_some() || is_lost(line)));
    lines.extend(rest);
    lines.into_iter().flat_map(|line| [line, "\n"]).collect()
}

/// The classes, as `[[class]]` tables. None unless `path` leads into them.
fn classes<'a>(root: &'a mut Table, path: &[String]) -> Option<&'a mut ArrayOfTables> {
    let key = spelling_in(root, path.first().filter(|it| it.eq_ignore_ascii_case("class"))?);
    if let Some(mut key) = root.key_mut(&key) {
        key.fmt();
    }
    let item = root.entry(&key).or_insert(Item::None);
    *item = std::mem::take(item).into_array_of_tables().unwrap_or_default().into();
    item.as_array_of_tables_mut()
}

fn set(root: &mut Table, path: &[String], value: &Value) -> Option<()> {
    let Some(classes) = classes(root, path) else { return set_in(root, path, value) };
    let name = path.get(1)?;
    let at = place_of(classes, name).unwrap_or_else(|| {
        let mut class = Table::from_iter([("name", name)]);
        // Any earlier, it could take the subtables of the class before it.
        class.set_position(Some(isize::MAX));
        classes.push(class);
        classes.len() - 1
    });
    set_in(classes.get_mut(at)?, &path[2..], value)
}

fn set_in(table: &mut dyn TableLike, path: &[String], value: &Value) -> Option<()> {
    let (key, rest) = path.split_first()?;
    let key = spelling_in(table, key);
    match (table.get_mut(&key), rest) {
        (Some(Item::Value(old)), []) => {
            // With the comment behind it.
            let decor = old.decor().clone();
            *old = value.clone();
            *old.decor_mut() = decor;
        }
        (_, []) => _ = table.insert(&key, value.clone().into()),
        (Some(inner), _) => set_in(inner.as_table_like_mut()?, rest, value)?,
        (None, _) => {
            let mut inner = Table::new();
            inner.set_implicit(true);
            set_in(&mut inner, rest, value)?;
            table.insert(&key, inner.into());
        }
    }
    Some(())
}

fn unset(root: &mut Table, path: &[String]) -> Option<()> {
    let Some(classes) = classes(root, path) else { return unset_in(root, path) };
    let at = place_of(classes, path.get(1)?)?;
    if path.len() == 2 {
        classes.remove(at);
        return Some(());
    }
    unset_in(classes.get_mut(at)?, &path[2..])
}

/// A table goes with its last setting.
fn unset_in(table: &mut dyn TableLike, path: &[String]) -> Option<()> {
    let (key, rest) = path.split_first()?;
    let key = spelling_in(table, key);
    let inner = table.get_mut(&key)?;
    if !rest.is_empty() {
        unset_in(inner.as_table_like_mut()?, rest)?;
    }
    if rest.is_empty() || inner.as_table_like().is_some_and(TableLike::is_empty) {
        table.remove(&key);
    }
    Some(())
}

fn spelling_in(table: &dyn TableLike, key: &str) -> String {
    let mut known = table.iter().map(|(known, _)| known);
    known.find(|known| known.eq_ignore_ascii_case(key)).unwrap_or(key).into()
}

fn place_of(classes: &ArrayOfTables, name: &str) -> Option<usize> {
    classes.iter().position(|class| {
        let own = class.get(&spelling_in(class, "name")).and_then(Item::as_str);
        own.is_some_and(|own| own.eq_ignore_ascii_case(name))
    })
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
        ("class = [{ name = 'a' }]", "class.a.priority=2", Ok("[[class]]\nname = 'a'\npriority = 2\n")),
        ("", "share.weights.@staff=3 licenses.class.total=2", Ok("[share.weights]\n\"@staff\" = 3\n\n[licenses.class]\ntotal = 2\n")),
        ("# ours\norder = 'fair'\n# why\nkill_grace = '9s'\n", "order", Ok("# ours\n# why\nkill_grace = '9s'\n")),
        (class, "class.long", Err("no setting class.long")),
        (class, "class.short=1", Err("no place for class.short")),
        ("node_lease = '9m'", "node_lease.x=1", Err("no place for node_lease.x")),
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
