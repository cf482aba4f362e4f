//! Lists of names like `box[08-10,15],gpu`.

use crate::limits;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("write up to {} names, like a,b or box[01-08,12]", limits::LISTED_HOSTS)]
pub struct HostListError;

/// Splits at the commas and spaces that are outside brackets.
pub fn items(text: &str) -> impl Iterator<Item = &str> {
    let mut is_inside = false;
    let parts = text.split(move |c: char| {
        is_inside = c == '[' || (is_inside && c != ']');
        !is_inside && (c == ',' || c.is_whitespace())
    });
    parts.filter(|part| !part.is_empty())
}

pub fn expand(text: &str) -> Result<Vec<String>, HostListError> {
    let mut all = Vec::new();
    for mut rest in items(text) {
        Some(()).filter(|()| rest.len() <= limits::PATH_BYTES).ok_or(HostListError)?;
        let mut names = vec![String::new()];
        while let Some((head, tail)) = rest.split_once('[') {
            let (ranges, after) = tail.split_once(']').ok_or(HostListError)?;
            let numbers =
                numbers(ranges, limits::LISTED_HOSTS / names.len()).ok_or(HostListError)?;
            let longer = |name: &String| {
                numbers.iter().map(|number| format!("{name}{head}{number}")).collect::<Vec<_>>()
            };
            (names, rest) = (names.iter().flat_map(longer).collect(), after);
        }
        all.extend(names.into_iter().map(|name| name + rest));
        if all.len() > limits::LISTED_HOSTS || rest.contains(']') {
            return Err(HostListError);
        }
    }
    Ok(all)
}

/// Each is as wide as the first of its range. None if there are more than `most`.
fn numbers(ranges: &str, most: usize) -> Option<Vec<String>> {
    let mut numbers = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (width, range) = (first.len(), first.parse::<u64>().ok()?..=last.parse().ok()?);
        (!range.is_empty()).then_some(())?;
        numbers.extend(range.take(most + 1).map(|number| format!("{number:0width$}")));
        (numbers.len() <= most).then_some(())?;
    }
    Some(numbers)
}

/// Keeps their order.
pub fn compress(names: &[impl AsRef<str>]) -> String {
    let split = names.iter().map(|name| {
        let name = name.as_ref();
        name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len())
    });
    let split: Vec<_> = split.collect();
    let follows = |(_, a): &(&str, &str), (_, b): &(&str, &str)| {
        a.parse::<u64>()
            .is_ok_and(|number| format!("{:01$}", u128::from(number) + 1, a.len()) == *b)
    };
    let groups = split.chunk_by(|a, b| a.0 == b.0 && !a.1.is_empty() && !b.1.is_empty());
    let groups = groups.map(|group| {
        let ranges = group.chunk_by(follows).map(|run| match run {
            [(_, first), .., (_, last)] => format!("{first}-{last}"),
            _ => run[0].1.into(),
        });
        match group {
            [(stem, number)] => format!("{stem}{number}"),
            _ => format!("{}[{}]", group[0].0, ranges.collect::<Vec<_>>().join(",")),
        }
    });
    groups.collect::<Vec<_>>().join(",")
}

/// A number for each of some hosts, like `2(x3),1`.
pub fn counts(numbers: &[u32]) -> String {
    let runs = numbers.chunk_by(PartialEq::eq).map(|run| match run.len() {
        1 => run[0].to_string(),
        times => format!("{}(x{times})", run[0]),
    });
    runs.collect::<Vec<_>>().join(",")
}

#[test]
fn lists_expand_and_compress() {
    for (list, names) in [
        ("box[08-10,15],gpu", "box08 box09 box10 box15 gpu"),
        ("n[9-10],a1,n[3,1-2]", "n9 n10 a1 n3 n1 n2"),
        ("", ""),
    ] {
        let names: Vec<_> = names.split_whitespace().collect();
        assert_eq!(
            (expand(list).unwrap().join(" "), compress(&names)),
            (names.join(" "), list.into())
        );
    }
    assert_eq!(expand("r[1-2]n[1,3]x b").unwrap(), ["r1n1x", "r1n3x", "r2n1x", "r2n3x", "b"]);
    for bad in ["n[", "n]", "n[]", "n[2-1]", "n[a]", "n[0-99999999999]", "n[1-999][1-999][1-999]"] {
        assert_eq!(expand(bad), Err(HostListError), "{bad}");
    }
}
