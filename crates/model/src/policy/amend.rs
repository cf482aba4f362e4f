//! Changing parts of a policy, and leaving the rest of its text as it was written.

use std::str::FromStr;

use similar::{ChangeTag, TextDiff};
use toml_edit::visit_mut::{VisitMut, visit_table_mut};
use toml_edit::{ArrayOfTables, DocumentMut, Item, Key, Table, TableLike, Value};

use super::source::{DEEPEST, settings_of};
use super::{Policy, PolicyError};

const CLASS: &str = "class";

/// A setting's path, like `licenses.matlab.total`. A class goes by its name: `class.short.priority`.
#[derive(Clone, Debug)]
pub struct SettingKey(Vec<String>);

/// `KEY=VALUE`, or `KEY+=VALUE` to extend a list.
#[derive(Clone, Debug)]
pub struct Setting {
    path: Vec<String>,
    value: Value,
    extends: bool,
}

#[derive(Clone, Debug)]
pub enum Amendment {
    Set(Setting),
    Unset(SettingKey),
    /// All the settings of another policy.
    Add(Box<Policy>),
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
        let (SettingKey(path), extends) = (key.trim_end_matches('+').parse()?, key.ends_with('+'));
        if path[0] == CLASS && path.len() < 3 {
            return Err("name one setting of a class, like class.short.priority=1");
        }
        Ok(Self {
            path,
            value: value.trim().parse().unwrap_or_else(|_| value.trim().into()),
            extends,
        })
    }
}

impl Setting {
    /// A policy's text with only this.
    fn document(&self) -> Table {
        let Self { path, value, .. } = self;
        let nest = |path: &[String]| {
            path.iter().rfold(Item::from(value.clone()), |inner, key| {
                let mut table = Table::from_iter([(key, inner)]);
                table.set_implicit(true);
                table.into()
            })
        };
        let table = |item: Item| item.into_table().unwrap_or_default();
        match &path[..] {
            [class, name, rest @ ..] if class == CLASS => {
                let mut class = Table::from_iter([("name", name)]);
                class.extend(table(nest(rest)));
                Table::from_iter([(CLASS, ArrayOfTables::from_iter([class]))])
            }
            _ => table(nest(path)),
        }
    }

    /// The same with the whole list, given that `text` has its beginning.
    fn extending(mut self, text: &str) -> Self {
        self.make_list();
        let known = settings_of(text).remove(&self.path.join(".")).and_then(|it| it.parse().ok());
        if let (Some(Value::Array(mut list)), Value::Array(more)) = (known, &self.value) {
            let is_new = |item: &&Value| list.iter().all(|it| it.as_str() != item.as_str());
            list.extend(Vec::from_iter(more.iter().filter(is_new).cloned()));
            self.value = list.into();
        }
        self
    }

    /// Reads text like `ana,bo` or `[ana, bo]` as a list. False if the value is no text.
    fn make_list(&mut self) -> bool {
        let Some(text) = self.value.as_str() else { return false };
        let items = text.trim_matches(['[', ']']).split(',').map(str::trim);
        self.value = items.filter(|item| !item.is_empty()).collect();
        true
    }
}

impl Policy {
    /// Only the outcome has to be valid, so settings that need one another can come together.
    pub fn amended(&self, amendments: &[Amendment]) -> Result<Self, PolicyError> {
        let mut text = self.source.clone();
        for amendment in amendments {
            text = amend(&text, amendment)?;
        }
        let outcome = Self::try_from(text.trim_start_matches('\n').to_owned());
        let Err(PolicyError::At { key: Some(wrong), .. }) = &outcome else { return outcome };
        let mut with_list = amendments.to_vec();
        let has_changed = with_list.iter_mut().any(|amendment| match amendment {
            Amendment::Set(setting) => setting.path.join(".") == *wrong && setting.make_list(),
            _ => false,
        });
        match has_changed.then(|| self.amended(&with_list)) {
            Some(Err(PolicyError::At { key, .. })) if key.as_ref() == Some(wrong) => outcome,
            second => second.unwrap_or(outcome),
        }
    }
}

fn amend(text: &str, amendment: &Amendment) -> Result<String, PolicyError> {
    let mut document = parse(text)?;
    // The last comments stay where they are, as all do that the new text lacks.
    document.set_trailing("");
    match amendment {
        Amendment::Set(setting) if setting.extends => {
            merge(&mut document, setting.clone().extending(text).document())
        }
        Amendment::Set(setting) => merge(&mut document, setting.document()),
        Amendment::Unset(SettingKey(path)) => {
            unset(&mut document, path).ok_or_else(|| PolicyError::NotSet(path.join(".")))?
        }
        Amendment::Add(policy) => {
            let more = parse(&format!("\n{}", policy.source))?;
            document.set_trailing(more.trailing().clone());
            merge(&mut document, more.into_table());
        }
    }
    // toml_edit removes the comments above an item with it, though they may be about another.
    let (old, new) = (format!("{}\n", text.trim_end()), document.to_string());
    let diff = TextDiff::from_lines(&old, &new);
    let lines = diff.iter_all_changes().filter(|line| {
        line.tag() != ChangeTag::Delete || line.value().trim_start().starts_with('#')
    });
    Ok(lines.map(|line| line.value()).collect())
}

/// With the classes as `[[class]]` tables, however they were written.
fn parse(text: &str) -> Result<DocumentMut, PolicyError> {
    let mut document: DocumentMut = text.parse()?;
    let name = spelling_in(&*document, CLASS);
    if let Some((mut key, item)) = document.get_key_value_mut(&name) {
        key.fmt();
        *item = std::mem::take(item).into_array_of_tables().unwrap_or_default().into();
    }
    Ok(document)
}

fn merge(root: &mut Table, mut more: Table) {
    Placing(Some(isize::MAX)).visit_table_mut(&mut more);
    merge_into(root, &more);
}

/// Where tables go in the text. With None, right behind their parents.
struct Placing(Option<isize>);

impl VisitMut for Placing {
    fn visit_table_mut(&mut self, table: &mut Table) {
        table.set_position(self.0);
        visit_table_mut(self, table);
    }
}

fn merge_into(table: &mut dyn TableLike, more: &Table) {
    for (key, new) in more.iter().filter_map(|(key, _)| more.get_key_value(key)) {
        let name = spelling_in(table, key);
        match (table.get_mut(&name), new) {
            (Some(Item::ArrayOfTables(classes)), Item::ArrayOfTables(more)) => {
                more.iter().for_each(|class| merge_class(classes, class.clone()))
            }
            (Some(Item::Table(old)), Item::Table(more)) => merge_into(old, more),
            (Some(Item::Value(Value::InlineTable(old))), Item::Table(more)) => {
                merge_into(old, more)
            }
            (Some(old), Item::Value(Value::InlineTable(more))) if old.is_table_like() => {
                if let Some(old) = old.as_table_like_mut() {
                    merge_into(old, &more.clone().into_table())
                }
            }
            (Some(Item::Value(old)), Item::Value(new)) => {
                // With the comment behind it.
                let decor = old.decor().clone();
                *old = new.clone();
                *old.decor_mut() = decor;
            }
            _ => {
                table.insert(&name, new.clone());
                if let Some(mut own) = table.key_mut(&name) {
                    *own.leaf_decor_mut() = key.leaf_decor().clone();
                }
            }
        }
    }
}

fn merge_class(classes: &mut ArrayOfTables, mut class: Table) {
    let place = name_of(&class).and_then(|name| place_of(classes, name));
    let Some(old) = place.and_then(|at| classes.get_mut(at)) else { return classes.push(class) };
    class.remove(&spelling_in(&class, "name"));
    // At the end of the text, its subtables would be the last class's.
    Placing(None).visit_table_mut(&mut class);
    merge_into(old, &class);
}

fn unset(root: &mut Table, path: &[String]) -> Option<()> {
    let [CLASS, name, ..] = Vec::from_iter(path.iter().map(String::as_str))[..] else {
        return unset_in(root, path);
    };
    let classes = root.get_mut(&spelling_in(root, CLASS))?.as_array_of_tables_mut()?;
    let at = place_of(classes, name)?;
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

fn name_of(class: &Table) -> Option<&str> {
    class.get(&spelling_in(class, "name"))?.as_str()
}

fn place_of(classes: &ArrayOfTables, name: &str) -> Option<usize> {
    classes.iter().position(|it| name_of(it).is_some_and(|own| own.eq_ignore_ascii_case(name)))
}
