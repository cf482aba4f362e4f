//! Changing single settings of a policy, and leaving the rest of its text as it was written.

use std::str::FromStr;

use toml_edit::{ArrayOfTables, DocumentMut, Item, Key, Table, TableLike, Value};

use super::{Policy, PolicyError};

/// A setting's path, like `licenses.matlab.total`. A class goes by its name: `class.short.priority`.
#[derive(Clone, Debug)]
pub struct SettingKey(Vec<Key>);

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

    fn from_str(text: &str) -> Result<Self, &'static str> {
        let keys = Key::parse(text.trim()).map_err(|_| "write a key like licenses.matlab.total")?;
        Ok(Self(keys.iter().map(|key| Key::new(key.get())).collect()))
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
        let mut document: DocumentMut = self.source.parse()?;
        for amendment in amendments {
            let (Amendment::Set(Setting(SettingKey(path), _)) | Amendment::Unset(SettingKey(path))) =
                amendment;
            let name = || Vec::from_iter(path.iter().map(Key::get)).join(".");
            match amendment {
                Amendment::Set(Setting(_, value)) => set(document.as_item_mut(), path, value)
                    .ok_or_else(|| PolicyError::NoPlaceFor(name()))?,
                Amendment::Unset(_) => unset(document.as_item_mut(), path)
                    .ok_or_else(|| PolicyError::NotSet(name()))?,
            }
        }
        document.to_string().trim_start_matches('\n').to_owned().try_into()
    }
}

fn set(item: &mut Item, path: &[Key], value: &Value) -> Option<()> {
    let (key, rest) = path.split_first()?;
    if let Some(classes) = item.as_array_of_tables_mut() {
        let at = place_of(classes, key).unwrap_or_else(|| {
            classes.push(Table::from_iter([("name", key.get())]));
            classes.len() - 1
        });
        return set_in(classes.get_mut(at)?, rest, value);
    }
    set_in(item.as_table_like_mut()?, path, value)
}

fn set_in(table: &mut dyn TableLike, path: &[Key], value: &Value) -> Option<()> {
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
        (Some(inner), _) => set(inner, rest, value)?,
        (None, _) => {
            let mut inner = match key.eq_ignore_ascii_case("class") {
                true => ArrayOfTables::new().into(),
                false => implicit_table(),
            };
            set(&mut inner, rest, value)?;
            table.insert(&key, inner);
        }
    }
    Some(())
}

fn implicit_table() -> Item {
    let mut table = Table::new();
    table.set_implicit(true);
    table.into()
}

fn unset(item: &mut Item, path: &[Key]) -> Option<()> {
    let (key, rest) = path.split_first()?;
    let Some(classes) = item.as_array_of_tables_mut() else {
        return unset_in(item.as_table_like_mut()?, path);
    };
    let at = place_of(classes, key)?;
    if rest.is_empty() {
        classes.remove(at);
        return Some(());
    }
    unset_in(classes.get_mut(at)?, rest)
}

/// A table goes with its last setting.
fn unset_in(table: &mut dyn TableLike, path: &[Key]) -> Option<()> {
    let (key, rest) = path.split_first()?;
    let key = spelling_in(table, key);
    let inner = table.get_mut(&key)?;
    if !rest.is_empty() {
        unset(inner, rest)?;
    }
    if rest.is_empty() || inner.as_table_like().is_some_and(TableLike::is_empty) {
        table.remove(&key);
    }
    Some(())
}

fn spelling_in(table: &dyn TableLike, key: &Key) -> String {
    let mut known = table.iter().map(|(known, _)| known);
    known.find(|known| known.eq_ignore_ascii_case(key)).unwrap_or(key).into()
}

fn place_of(classes: &ArrayOfTables, name: &Key) -> Option<usize> {
    classes.iter().position(|class| {
        let own = class.get(&spelling_in(class, &Key::new("name"))).and_then(Item::as_str);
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
