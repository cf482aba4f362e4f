//! Slurm's commands, where they meet failures, MPI and one another.

use std::collections::BTreeSet;
use std::process::Command;

use crate::lab::{GATE, Lab, number};
use crate::run::{Run, must_skip, until};
use crate::wide::{SUM_OF_RANKS, sorted};

const TIMED_OUT: &str = "Socket timed out on send/recv operation";

fn lab(size: u8) -> Lab {
    let lab = Lab::of(size);
    lab.rota(1, "slurm link bin").ok();
    lab
}

/// Shell text, on the box of `node`.
fn on(lab: &Lab, node: u8, text: &str) -> Command {
    let mut shell = Command::new("bash");
    shell.args(["-c", &format!("PATH={}:$PATH; {text}", lab.path("bin").display())]);
    shell
        .env("ROTA_DIR", lab.dir(node))
        .current_dir(lab.path(""))
        .stdin(std::process::Stdio::null());
    shell
}

/// Runs a script to its end, and returns its output.
fn batch(lab: &Lab, options: &str, text: &str) -> String {
    lab.write("job.sh", format!("#!/bin/bash\n{text}\n"));
    on(lab, 1, &format!("sbatch -QW -o out {options} job.sh; s=$?; cat out; exit $s")).ok()
}

/// Submits and polls as Nextflow does.
struct Nextflow<'a>(&'a Lab);

impl Nextflow<'_> {
    fn submit(&self, node: u8, task: &str, directives: &str, text: &str) -> Command {
        let folder = self.0.path(task);
        std::fs::create_dir_all(&folder).unwrap();
        let script = format!(
            "#!/bin/bash
#SBATCH -J nf-{task}_(sample_1)
#SBATCH -o {}/.command.log
#SBATCH --no-requeue
#SBATCH --signal B:USR2@30
#SBATCH -t 48:00:00
#SBATCH --mem 64M
{directives}
trap 'echo $? > .exitcode' EXIT
trap 'kill $!' TERM INT USR2
({text}) &
echo > .command.begin
wait $!
",
            folder.display()
        );
        self.0.write(&format!("{task}/.command.run"), script);
        on(self.0, node, &format!("cd {task} && sbatch .command.run"))
    }

    fn start(&self, task: &str, directives: &str, text: &str) -> String {
        let id = self
            .submit(1, task, directives, text)
            .ok()
            .strip_prefix("Submitted batch job ")
            .unwrap()
            .to_owned();
        self.0.await_lines(&format!("{task}/.command.begin"), 1);
        id
    }

    fn poll(&self, node: u8) -> Command {
        on(self.0, node, "squeue --noheader -o '%i %t' -t all -p main -u $(id -un)")
    }

    /// The job is never missing meanwhile.
    #[track_caller]
    fn await_state(&self, id: &str, state: &str) {
        until(&format!("job {id} to be {state}"), || {
            let rows = self.poll(1).ok();
            rows.lines().find_map(|row| row.strip_prefix(&format!("{id} "))).expect("a row")
                == state
        });
    }
}

#[test]
fn nextflow_sees_a_memory_kill() {
    let lab = lab(1);
    if lab.node(1, 1)["lacks"].to_string().contains("memory_limits")
        && must_skip("the test of a memory kill", &["cgroups"])
    {
        return;
    }
    let nextflow = Nextflow(&lab);
    let id = nextflow.start("HOG", "", "exec tail /dev/zero");
    nextflow.await_state(&id, "OOM");
    assert_eq!(lab.read("HOG/.exitcode"), "137\n");
}

#[test]
fn nextflow_sees_a_dead_box_and_retries_without_a_quorum() {
    let lab = lab(3);
    lab.policy("node_lease = '2s'");
    let (nextflow, gate) = (Nextflow(&lab), format!("cd ..; {GATE}"));
    let (safe, doomed) = (
        nextflow.start("SAFE", "#SBATCH -w n1", &gate),
        nextflow.start("DOOMED", "#SBATCH -w n3", &gate),
    );
    lab.kill(3);
    nextflow.await_state(&doomed, "NF");
    assert_eq!(
        on(&lab, 1, &format!("sacct -j {doomed} -n -X -P -o State,nodelist%-256")).ok(),
        "NODE_FAIL|n3"
    );

    lab.policy("node_lease = '5m'");
    let late = nextflow.start("LATE", "#SBATCH -w n1", &gate);
    lab.kill(2);
    until("the poll to fail", || nextflow.poll(1).outcome().code == 1);
    for mut command in [
        nextflow.poll(1),
        nextflow.submit(1, "NEXT", "", "true"),
        on(&lab, 1, &format!("sacct -j {safe}")),
    ] {
        let outcome = command.outcome();
        assert!(
            outcome.code == 1 && outcome.stdout.is_empty() && outcome.stderr.contains(TIMED_OUT),
            "{outcome:?}"
        );
    }
    lab.start(2, "");
    until("a quorum", || nextflow.poll(1).outcome().code == 0);
    nextflow.await_state(&nextflow.start("NEXT", "", "true"), "CD");
    on(&lab, 2, &format!("scancel {doomed} {late}")).ok();
    nextflow.await_state(&late, "CA");
    assert_eq!(lab.read("LATE/.exitcode"), "143\n");
}

#[test]
fn a_job_is_in_sacct_at_once_on_every_box_and_its_steps_outlive_the_leader() {
    let lab = lab(3);
    lab.write(
        "job.sh",
        format!("#!/bin/sh\nsrun sh -c 'echo >> started; {GATE}' && srun -N1 -n1 false\n"),
    );
    let id = on(&lab, 1, "sbatch --parsable -N3 job.sh").ok();
    (1..=3).for_each(|node| {
        assert_eq!(on(&lab, node, &format!("sacct -nPX -j {id} -o JobID")).ok(), id)
    });
    lab.await_lines("started", 3);
    let leader = lab.leader(1);
    lab.kill(leader);
    let rows = |node| on(&lab, node, &format!("sacct -nP -j {id} -o JobName,State,NNodes")).ok();
    assert_eq!(rows(leader % 3 + 1), "job.sh|RUNNING|3\nbatch|RUNNING|1\nsh|RUNNING|3");
    lab.start(leader, "");
    lab.open_gate();
    lab.ended(1, &id);
    assert_eq!(rows(1), "job.sh|FAILED|3\nbatch|FAILED|1\nsh|COMPLETED|3\nfalse|FAILED|1");
}

#[test]
fn steps_side_by_side_share_the_jobs_cpus_and_a_killed_one_frees_its_own() {
    let lab = lab(2);
    let text = "srun -n4 sh -c 'echo >> held; exec sleep 600' &
        until [ -s held ]; do sleep 0.02; done; disown; kill -KILL $!
        task='mkdir $SLURMD_NODENAME || exit 1; echo $SLURMD_NODENAME; until [ -e n1 -a -e n2 -o -e met ]; do sleep 0.02; done; touch met; rmdir $SLURMD_NODENAME'
        for i in 1 2 3 4 5 6; do srun -N1 -n1 -c2 --exclusive sh -c \"$task\" & done; wait";
    let output = batch(&lab, "-n 4", text);
    assert_eq!(
        (output.lines().count(), BTreeSet::from_iter(output.lines())),
        (6, ["n1", "n2"].into()),
        "{output}"
    );
}

#[test]
fn a_job_that_requeues_itself_runs_again_though_it_exits_at_once() {
    let lab = lab(1);
    let text = "trap '' TERM; echo run ${SLURM_RESTART_COUNT:-0}; [ -n \"$SLURM_RESTART_COUNT\" ] || scontrol requeue $SLURM_JOB_ID";
    assert_eq!(batch(&lab, "", text), "run 0\nrun 1");
}

#[test]
fn a_warning_reaches_the_script_or_else_the_steps_on_every_box() {
    let lab = lab(2);
    let catch = |who| format!("trap \"echo {who}; exit 0\" USR1; while :; do sleep 0.02; done");
    assert_eq!(batch(&lab, "-t 1 --signal=B:USR1@59", &catch("script")), "script");
    assert_eq!(
        batch(
            &lab,
            "-N2 -t 1 --signal=USR1@57",
            &format!("srun sh -c 'exec 2>&-; {}'", catch("step"))
        ),
        "step\nstep"
    );
}

#[test]
fn a_job_that_a_job_submits_has_fresh_variables() {
    let lab = lab(2);
    let inner = "echo ${SLURM_ARRAY_TASK_ID:--} ${SLURM_CPUS_PER_TASK:--} ${SLURM_STEP_ID:--} $SLURM_NNODES $MINE";
    assert_eq!(
        batch(
            &lab,
            "-a 7 -c 2",
            &format!("MINE=kept srun sbatch -QW -o inner --wrap '{inner}'; cat inner")
        ),
        "- - - 1 kept"
    );
}

#[test]
fn a_short_task_finds_itself_running_and_only_itself() {
    let lab = lab(1);
    let text = "srun true && squeue -h -j $SLURM_JOB_ID -o %T >> seen";
    batch(&lab, "-a 1-60", text);
    assert_eq!(lab.read("seen"), "RUNNING\n".repeat(60));
}

#[test]
fn a_step_heeds_the_scripts_variables_and_changes_no_output() {
    let lab = lab(1);
    let text = "SLURM_NTASKS=1 srun echo $LIST; srun printf x; echo; srun -n1 -l printf 'a\\rb'";
    assert_eq!(batch(&lab, "-n 2 --export='ALL,LIST=\"a,b\"'", text), "\"a,b\"\nxx\n0: a\rb");
}

#[test]
fn srun_goes_on_in_the_background_of_a_shell() {
    let lab = lab(1);
    let text = "srun --pty bash -mc 'srun sh -c \"sleep 0.3; echo through\" & wait $!'";
    assert!(on(&lab, 1, text).ok().contains("through"));
}

#[test]
fn each_task_of_an_array_has_its_own_times() {
    let lab = lab(1);
    batch(&lab, "-a 0,2", "sleep $SLURM_ARRAY_TASK_ID");
    let times = on(&lab, 1, "sacct -nPX -j 1 -o ElapsedRaw").ok();
    assert!(
        matches!(Vec::from_iter(times.lines().flat_map(str::parse::<u32>))[..], [short, long] if short < long && long >= 2),
        "{times}"
    );
}

#[test]
fn scripts_for_other_schedulers_get_their_variables() {
    let lab = lab(2);
    lab.policy("licenses.matlab.total = 1");
    for (script, log, said) in [
        (
            "#$ -N ge -t 3-3 -pe smp 2 -l matlab=1 -j y -S /bin/sh\r\necho $JOB_NAME $SGE_TASK_ID $NSLOTS ${BASH:-sh}\r\n",
            "ge.o1.3",
            "ge 3 2 sh",
        ),
        (
            "#PBS -N pbs\n#PBS -l nodes=2:ppn=2\ncd $PBS_O_WORKDIR; echo $PBS_NP $(sort $PBS_NODEFILE)\n",
            "pbs.o2",
            "4 n1 n1 n2 n2",
        ),
        (
            "#BSUB -J lsf[5] -n 4 -o out.%J.%I\necho $LSB_JOBINDEX $LSB_DJOB_NUMPROC\n",
            "out.3.5",
            "5 4",
        ),
    ] {
        lab.write("job", script);
        lab.rota(1, "submit --wait job").ok();
        assert_eq!(lab.read(log).trim_end(), said);
    }
    assert_eq!(lab.job(1, "1")["licenses"]["matlab"], 1);
}

#[test]
fn an_allocation_ends_with_its_command_and_its_command_with_it() {
    let lab = lab(2);
    assert_eq!(
        on(&lab, 1, "salloc -N2 sh -c 'srun true; scancel $SLURM_JOB_ID; exec sleep 600'")
            .outcome()
            .code,
        143
    );
    on(&lab, 1, "salloc --no-shell -w n2").fails(0, "Granted job allocation 2");
    assert_eq!(number(&on(&lab, 1, "srun --jobid 2 printenv SLURMD_NODENAME").ok().into()), 2);
}

#[test]
fn links_replace_no_other_file() {
    let lab = Lab::empty();
    lab.write("squeue", "real");
    lab.rota(1, "slurm link .").fails(2, "already has squeue");
    assert_eq!((lab.read("squeue").as_str(), lab.path("sbatch").exists()), ("real", false));
}

#[test]
fn mpi_programs_start_under_srun_and_under_mpirun() {
    if must_skip("the test of MPI under Slurm's commands", &["mpicc.mpich", "mpicc.openmpi"]) {
        return;
    }
    let lab = lab(3);
    lab.write("sum.c", SUM_OF_RANKS);
    on(&lab, 1, "mpicc.mpich sum.c -o mpich && mpicc.openmpi sum.c -o open").ok();
    for text in
        ["srun ./mpich", "mpirun.mpich ./mpich", "mpirun.openmpi --allow-run-as-root ./open"]
    {
        assert_eq!(
            sorted(&batch(&lab, "-t 1 -n 6", text)),
            ["n1 15", "n1 15", "n2 15", "n2 15", "n3 15", "n3 15"],
            "{text}"
        );
    }
    assert_eq!(sorted(&on(&lab, 1, "srun -t 1 -w n[1-2] ./mpich").ok()), ["n1 1", "n2 1"]);
    assert_ne!(on(&lab, 1, "srun -t 1 -n 4 ./mpich abort").outcome().code, 124);
}

#[test]
fn a_command_line_joins_with_both_kinds_of_directive() {
    let lab = lab(1);
    lab.write("job.sh", "#!/bin/sh\n#SBATCH -c 2\n#ROTA --hold --mem 1G --time 1h\n");
    let shown = |options: &str| {
        let text = format!("squeue -hj $(sbatch --parsable {options} job.sh) -o '%C %m %l'");
        on(&lab, 1, &text).ok()
    };
    assert_eq!(shown("-n 1 -p main"), "2 1G 1:00:00");
    assert_eq!(shown("--mem 2G -t 5"), "2 2G 5:00");
}

#[test]
fn an_odd_request_is_refused_and_harms_no_job() {
    let lab = lab(1);
    let running = lab.submit(1, "", &format!("echo > started; {GATE}"));
    lab.await_lines("started", 1);
    for (text, message) in [
        (format!("scancel {running}.extern"), "Invalid step id"),
        (format!("scontrol update JobId={running} TimeLimit+=10"), "no time limit"),
        ("sacct -o ,".into(), "names no field"),
        ("sacctmgr show qos format=".into(), "names no field"),
    ] {
        on(&lab, 1, &text).fails(1, message);
    }
    lab.open_gate();
    lab.rota(1, &format!("wait {running}")).ok();
    assert_eq!(
        batch(&lab, "", "srun --gpus=0 --ntasks-per-gpu=1 echo 2>&1 | grep -c panicked; true"),
        "0"
    );
}
