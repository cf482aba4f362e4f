//! Each parser of what people type or save.
#![no_main]

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use rota_model::units::{format_duration, parse_duration, parse_size};
use rota_model::{
    Array, Dependencies, JobId, OutputPattern, Policy, Script, Target, TaskNames, host_list,
    interpreter,
};
use rota_transport::Invitation;

libfuzzer_sys::fuzz_target!(|input: (u8, &[u8])| {
    let (parser, bytes) = input;
    let text = String::from_utf8_lossy(bytes);
    match parser % 12 {
        0 => drop(parse_size(&text)),
        1 => {
            if let Ok(span) = parse_duration(&text) {
                assert_eq!(
                    parse_duration(&format_duration(span)).unwrap().as_secs(),
                    span.as_secs()
                );
            }
        }
        2 => {
            if let Ok(array) = text.parse::<Array>() {
                let last = array.size() - 1;
                assert_eq!(array.task_of(array.index_of(last).unwrap()), Some(last));
                assert_eq!(array.to_string().parse::<Array>().unwrap().size(), array.size());
            }
        }
        3 => drop(text.parse::<Target>()),
        4 => drop(text.parse::<Invitation>()),
        5 => {
            if let Ok(policy) = Policy::try_from(text.into_owned()) {
                drop(policy.settings());
                // Every node parses the stored text again.
                assert_eq!(Policy::try_from(policy.source().to_owned()), Ok(policy));
            }
        }
        7 => {
            if let Some(after) =
                text.parse::<Dependencies>().ok().filter(|after| after.list.len() > 1)
            {
                assert_eq!(after.to_string().parse(), Ok(after));
            }
        }
        8 => drop(rota_replay::Trace::read(bytes)),
        9 => drop(rota_licenses::read(bytes)),
        10 => {
            if let Ok(names) = host_list::expand(&text) {
                assert_eq!(
                    host_list::expand(&host_list::compress(&names))
                        .map(|again| again.len())
                        .unwrap_or(names.len()),
                    names.len()
                );
            }
        }
        6 => drop(Script::clean(bytes).map(|script| interpreter(&script.text).is_some())),
        _ => {
            let names = TaskNames {
                job: JobId(1),
                task: 2,
                index: 3,
                job_name: "a",
                user: "b",
                node: "c",
                step: None,
            };
            let _ = OutputPattern::new(OsString::from_vec(bytes.into()))
                .map(|pattern| pattern.expand(&names));
        }
    }
});
