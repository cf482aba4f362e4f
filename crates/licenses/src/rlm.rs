//! `rlmutil rlmstat -a`.

use rota_model::{Checkout, Features};

use crate::{add_pool, leading_number};

pub(crate) fn read(text: &str) -> Features {
    let (mut features, mut product) = (Features::new(), None);
    for line in text.lines().map(str::trim) {
        if let Some((name, checkout)) = checkout(line) {
            let feature = features.get_mut(name).and_then(Option::as_mut);
            feature.into_iter().for_each(|feature| feature.checkouts.push(checkout.clone()));
        } else if let Some(in_use) =
            field(line, "inuse").or(line.starts_with("UNCOUNTED").then_some(0))
        {
            let issued = field(line, "count").or(line.starts_with("SINGLE").then_some(1));
            product
                .take()
                .into_iter()
                .for_each(|name| add_pool(&mut features, name, issued, in_use));
        } else {
            product = product_of(line).or(product);
        }
    }
    features
}

/// Of `render v5.0`, whatever follows.
fn product_of(line: &str) -> Option<&str> {
    let mut words = line.split_whitespace();
    let (name, version) = (words.next()?, words.next()?.strip_prefix('v')?);
    version.starts_with(|c: char| c.is_ascii_digit()).then_some(name)
}

/// Of `count: 20, # reservations: 0, inuse: 12`.
fn field(line: &str, key: &str) -> Option<u32> {
    line.split(',')
        .find_map(|part| leading_number(part.trim().strip_prefix(key)?.strip_prefix(':')?))
}

/// `render v5.0: ana@ash 8/0 at 03/17 08:12  (handle: 4c)`
fn checkout(line: &str) -> Option<(&str, Checkout)> {
    let (who, handle) = line.split_once(": ")?.1.split_once(" at ")?;
    let (place, counts) = who.trim_end().rsplit_once(' ')?;
    let (user, host) = place.trim().rsplit_once('@')?;
    let count = leading_number(counts)?;
    Some((
        product_of(line)?,
        Checkout { user: user.into(), host: host.into(), count, handle: handle.into() },
    ))
}
