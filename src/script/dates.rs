//! Slurm's ways to write a date and a time.

use jiff::civil::Date;

/// In rota's words. `text` is in lower case. A bare count after `now` is seconds to Slurm.
pub fn moment(text: &str) -> String {
    let (date, time) = text.split_once('-').unwrap_or((text, "00:00"));
    let year = jiff::ZonedDateTime::now().year() % 100;
    let forms = [("%m/%d/%y", "/"), ("%m/%d/%Y", "/"), ("%m.%d.%y", "."), ("%m%d%y", "")];
    let date = forms.into_iter().find_map(|(form, separator)| {
        let this_year = |_| Date::strptime(form, format!("{date}{separator}{year:02}"));
        Date::strptime(form, date).or_else(this_year).ok()
    });
    match (text, date) {
        (_, Some(date)) if !text.contains('t') && text.matches('-').count() < 2 => {
            format!("{date}T{time}")
        }
        ("today", _) => jiff::ZonedDateTime::now().date().to_string(),
        ("midnight", _) => "00:00".into(),
        ("noon", _) => "12:00".into(),
        ("fika", _) => "15:00".into(),
        ("teatime", _) => "16:00".into(),
        _ if text.starts_with("now") && text.ends_with(|c: char| c.is_ascii_digit()) => {
            format!("{text}s")
        }
        _ => text.into(),
    }
}
