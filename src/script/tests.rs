use rota_model::api::Submission;
use rota_model::{Io, JobSpec, OutputPattern};

use super::read;

/// The job that these lines make, and the warnings.
fn job(lines: &str) -> Result<(JobSpec, String), String> {
    let directives = read(format!("#!/bin/bash\n{lines}\necho\n").as_bytes(), 0, true)
        .map_err(|error| error.to_string())?;
    let spec = JobSpec::new(
        "job".into(),
        Vec::new(),
        Io::Files { output: OutputPattern::default_for(false), error: None },
    );
    let mut submission =
        Submission { spec, held: false, script: None, environment: Default::default() };
    let theirs = directives.slurm.as_ref().map(|slurm| slurm.options()).transpose()?;
    theirs.into_iter().chain(directives.options).for_each(|layer| layer.apply_to(&mut submission));
    directives.slurm.inspect(|slurm| slurm.complete(&mut submission.spec));
    submission.spec.terms = None;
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
        ("--begin=03/01/45", "--begin 2045-03-01"),
        ("--gres=gres:gpu,gres:postgres:2", "--gpus 1 --resource postgres:2"),
        ("--workdir=/data", "--chdir /data"),
        ("--array=[0-32]%20", "--array 0-32%20"),
        ("--gres=gpu:a100:1,scratch:2", "--gpus a100:1 --resource scratch:2"),
        ("--gres=gpu:3090 --cpus-per-gpu=4", "--gpus 3090:1 --cpus 4"),
        ("--gres=gpu:1 -p a,b\n#SBATCH --gres=none", "--class a"),
        ("-N2 --gpus=4", "--nodes 2 --gpus 2"),
        ("-A 'lab 7' -p gpu --hint=nomultithread --requeue", "--account 'lab 7' --class gpu"),
        ("-t 1:30 -w n[1-2] -x g[08-09]", "--time 2m --nodes 2 --on n1,n2 --exclude g08,g09"),
        ("--mail-type=ALL -L a\n#SBATCH --mail-type=NONE -L b:2", "--license b:2"),
        ("--begin=03/01/50-09:00 --no-requeue --requeue", "--begin 2050-03-01T09:00"),
        ("-d afterok:1", "--after 1 --stay-pending"),
        ("-J a\u{2013}b\n##SBATCH -J c\n# SBATCH -J d", "--name a\u{2013}b"),
    ] {
        assert_eq!(job(&format!("#SBATCH {slurm}")), Ok((job(&format!("#ROTA {rota}")).unwrap().0, String::new())), "{slurm}");
    }
    assert_ne!(job("#ROTA --cpus 2"), job(""));
}

#[test]
#[rustfmt::skip]
fn other_schedulers_lines_mean_what_they_do_there() {
    for (theirs, rota, warning) in [
        ("#$ -cwd -N fit -S /bin/bash\n#$ -l h_rt=1:30:00,h_vmem=2G,mem_free=1G\ntrue\n#$ -pe smp 4 -j y",
         "-J fit -t 90m -c 4 --mem 8G -o %x.o%A --append", ""),
        ("#$ -t 1-9:2 -tc 3 -o logs/$JOB_NAME.$TASK_ID -e logs/ -m be -M a@b.org -l h_rt=90,gpu=1,io=2",
         "-a 1-9:2%3 -o logs/%x.%a -e logs/%x.e%A.%a --notify start,end --mail-to a@b.org -t 90s -G 1 --resource io:2 --append", ""),
        ("#$ -l h_rt=1::,exclusive=false -b n -j y -o desk:/log", "-t 1h -o /log --append", ""),
        ("#PBS -j eo -e err.log", "-o err.log", ""),
        ("#BSUB -R 'affinity[core(2)] rusage[ngpus_physical=1:io=3]'", "-c 2 -G 1 --resource io:3", ""),
        ("#PBS -l nodes=2:ppn=4,walltime=02:00:00\n#PBS -lmem=4gb -V -j oe -d /data -q gpu",
         "-N 2 -c 4 -t 2h --mem 4G -o %x.o%A -D /data -p gpu", ""),
        ("#PBS -l select=2:ncpus=8:mpiprocs=2:mem=16gb:ngpus=1 -J 1-5 -r n",
         "-N 2 -c 8 --mem 16G -G 1 -a 1-5 --no-requeue -o %x.o%A.%a -e %x.e%A.%a", ""),
        ("#BSUB -J \"fit[1-9]%2\" -n 4 -W 8:00 -oo out.%J.%I\n#BSUB -R \"rusage[mem=4000] span[hosts=1]\" -gpu num=2:j_exclusive=yes",
         "-J fit -a 1-9%2 -c 4 -t 8h -o out.%A.%a --mem 16000M -G 2", "line 3: the memory 4000 has no unit, and is taken as 4000 MiB"),
        ("#BSUB -W 90 -R rusage[mem=2] -o log -n 4 -R span[ptile=2]",
         "-t 90m -N 2 -c 2 --mem 4G -o log --append", "line 2: the memory 2 has no unit, and is taken as 2 GiB"),
    ] {
        assert_eq!(job(theirs), Ok((job(&format!("#ROTA {rota}")).unwrap().0, warning.into())), "{theirs}");
    }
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
        ("#PBS -l ncpus=2\n#SBATCH -J a", "line 2 is not applied: another scheduler's"),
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
        ("#SBATCH --reboot", "cannot honor --reboot"),
        ("#$ -sync y", "cannot honor -sync"),
        ("#PBS -l walltime=soon", "not a duration"),
        ("#BSUB -n", "-n needs a value"),
        ("#SBATCH --time=soon", "not a duration"),
        ("#SBATCH --time", "needs a value"),
        ("#SBATCH -J 'open", "not closed"),
    ] {
        let error = job(line).unwrap_err();
        assert!(error.starts_with("line 2: ") && error.contains(message), "{error}");
    }
}

#[test]
fn a_date_without_a_year_is_this_years() {
    let expected = format!("{}-03-01T00:00", jiff::ZonedDateTime::now().year());
    assert_eq!(["03/01", "03.01"].map(super::moment), [expected.clone(), expected]);
}

#[test]
fn a_here_document_does_not_choose_the_scheduler() {
    let (spec, _) = job("#PBS -N mine\ncat <<END\n#SBATCH -c 2\nEND").unwrap();
    assert_eq!(spec.name, "mine");
}
