use rota_model::api::Submission;
use rota_model::{Io, JobSpec};

use super::read;

/// The job that these lines make, and the warnings.
fn job(lines: &str) -> Result<(JobSpec, String), String> {
    let directives = read(format!("#!/bin/bash\n{lines}\necho\n").as_bytes(), 0)
        .map_err(|error| error.to_string())?;
    let spec = JobSpec::new("job".into(), Vec::new(), Io::Attached);
    let mut submission =
        Submission { spec, held: false, script: None, environment: Default::default() };
    directives.options.apply_to(&mut submission);
    directives.slurm.inspect(|slurm| slurm.complete(&mut submission.spec.demand));
    Ok((submission.spec, directives.warnings.join("\n")))
}

#[test]
#[rustfmt::skip]
fn odd_spellings_mean_what_the_clean_ones_do() {
    for (slurm, rota) in [
        ("--mem 4000 --array 1-3", "--mem=4000M --array=1-3"),
        ("--job-name=\"a # b\" # it's a comment", "--name 'a # b'"),
        ("\t-J  x\t-c2\u{a0}-Ht5#comment", "--name x --cpus 2 --hold --time 5m"),
        ("--mem=4gb", "--mem 4G"),
        ("--mem=100Mb", "--mem 100M"),
        ("--mem=0 --time=0-00:00:00", "--mem 0"),
        ("-t 0-2:00", "--time 2h"),
        ("-t 07-00:00:00", "--time 7d"),
        ("--time 45:00", "--time 45m"),
        ("--time=UNLIMITED", ""),
        ("--mail-typ=All --mail-user=a@b.org", "--notify start,end --mail-to a@b.org"),
        ("--mail-type=begin\n#SBATCH --mail-type=FAIL,requeue", "--notify start --notify fail"),
        ("--tasks-per-node=4 -N 2-3 --mem-per-cpu=1G", "--nodes 2 --cpus 4 --mem 4G"),
        ("-n 6 --ntasks-per-node=3 -c 2", "--nodes 2 --cpus 6"),
        ("--mem-per-cpu=1G\n#ROTA --cpus 4", "--cpus 4 --mem 4G"),
        ("--begin=now+60", "--begin +1m"),
        ("--begin=2090-03-01T09:00", "--begin 2090-03-01T09:00"),
        ("--workdir=/data", "--chdir /data"),
        ("--array=[0-32]%20", "--array 0-32%20"),
        ("--gres=gpu:a100:1,scratch:2", "--gpus a100:1 --resource scratch:2"),
        ("--gres=gpu:3090 --cpus-per-gpu=4", "--gpus 3090:1 --cpus 4"),
        ("-N2 --gpus=4", "--nodes 2 --gpus 2"),
        ("-A 'lab 7' -p gpu --hint=nomultithread --requeue", "--account 'lab 7' --class gpu"),
        ("-d afterok:1", "--after 1 --stay-pending"),
        ("-J a\u{2013}b\n##SBATCH -J c\n# SBATCH -J d", "--name a\u{2013}b"),
    ] {
        assert_eq!(job(&format!("#SBATCH {slurm}")), Ok((job(&format!("#ROTA {rota}")).unwrap().0, String::new())), "{slurm}");
    }
    assert_ne!(job("#ROTA --cpus 2"), job(""));
}

#[test]
#[rustfmt::skip]
fn what_only_looks_like_a_directive_is_not_applied_and_is_named() {
    for (lines, warning) in [
        ("# SBATCH -c 2", "line 2 is not applied: it has a space"),
        ("#SBTACH -c 2", "line 2 is not applied: it has #SBTACH for #SBATCH"),
        ("  #SBATCH -c 2", "line 2 is not applied: it is indented"),
        ("\u{200b}#SBATCH -c 2", "line 2 is not applied: it begins with an invisible"),
        ("true\n#ROTA -c 2", "line 3 is not applied: it comes after a command"),
        ("#PBS -l ncpus=2", "does not read #PBS"),
        ("##SBATCH -c 2\n#rota runs this\n#note - a comment", ""),
    ] {
        let (spec, warnings) = job(lines).unwrap();
        assert!(spec.demand.cpus.is_none() && warnings.contains(warning), "{warnings}");
        assert_eq!(warnings.is_empty(), warning.is_empty());
    }
    let (spec, warnings) = job("#SBATCH -J $NAME").unwrap();
    assert!(spec.name == "$NAME" && warnings.starts_with("line 2: a $"));
}

#[test]
#[rustfmt::skip]
fn a_refusal_names_the_line_and_the_fix() {
    for (line, message) in [
        ("#SBATCH \u{2013}-mem=4G", "should be --mem; \u{2013} (U+2013) is an en dash"),
        ("#SBATCH \u{2013}nodes 2", "should be --nodes"),
        ("#ROTA -\u{2014}mem 4G", "should be --mem; \u{2014} (U+2014) is an em dash"),
        ("#SBATCH --job-name=\u{201c}a\u{201d}", "is a curly quote"),
        ("#SBATCH -J \u{201c}a\u{201d}", "is a curly quote"),
        ("#SBATCH --array=1\u{2013}5", "is an en dash"),
        ("#SBATCH --job-name=two words", "put quotes"),
        ("#ROTA --name two words", "put quotes"),
        ("#SBATCH --mail=x", "--mail could be --mail-type, --mail-user"),
        ("#SBATCH --memory=4G", "the nearest is --mem"),
        ("#SBATCH --clusters=other", "one cluster"),
        ("#SBATCH --signal=USR1@60", "cannot honor --signal"),
        ("#SBATCH --time=soon", "not a duration"),
        ("#SBATCH --time", "needs a value"),
        ("#SBATCH -J 'open", "not closed"),
    ] {
        let error = job(line).unwrap_err();
        assert!(error.starts_with("line 2: ") && error.contains(message), "{error}");
    }
}
