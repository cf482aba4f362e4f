//! Errors in the words that programs look for, after rota's own.

use std::process::ExitCode;

use rota_client::ClientError;
use rota_model::api::Failure;
use rota_model::{Memory, Refusal};

use crate::error::Error;
use crate::show::notice;
use rota_model::Target;

pub const NO_SUCH_JOB: &str = "Invalid job id specified";

pub fn complain(program: &str, error: &Error) -> ExitCode {
    let occasion = match program {
        "sbatch" => "Batch job submission failed: ",
        "srun" => "Unable to allocate resources: ",
        "salloc" => "Job submit/allocate failed: ",
        _ => "",
    };
    if !error.is_broken_pipe() {
        notice(format_args!("error: {error}"));
        phrase(error).inspect(|phrase| notice(format_args!("error: {occasion}{phrase}")));
    }
    ExitCode::FAILURE
}

/// Whether it is worth trying again.
pub fn is_outage(error: &Error) -> bool {
    use ClientError::{Failed, Lost, NoNode, Unknown, Unreachable};
    matches!(
        error,
        Error::Client(
            NoNode(_)
                | Unreachable { .. }
                | Lost(_)
                | Unknown
                | Failed(Failure::NoQuorum(_) | Failure::Unknown(_) | Failure::Unavailable(_))
        )
    )
}

fn phrase(error: &Error) -> Option<&'static str> {
    let refusal = match error {
        _ if is_outage(error) => return Some("Socket timed out on send/recv operation"),
        Error::UnknownName { option: "partition", .. } => {
            return Some("Invalid partition name specified");
        }
        Error::UnknownName { option: "qos", .. } => return Some("Invalid qos specification"),
        Error::UnknownName { .. } => return Some("Requested reservation is invalid"),
        Error::Client(ClientError::Failed(Failure::Refused(refusal))) => refusal,
        _ => return None,
    };
    Some(match refusal {
        Refusal::NoSuchJob(_) => NO_SUCH_JOB,
        Refusal::NotYours { .. } | Refusal::AdminOnly | Refusal::PrivateCluster(_) => {
            "Access/permission denied"
        }
        Refusal::NoSuchNode(_) => "Invalid node name specified",
        Refusal::Unknown { kind, .. } if kind == "license" => "Invalid license specification",
        Refusal::Unknown { kind, .. } if kind == "feature" => "Invalid feature specification",
        Refusal::Unknown { kind, .. } if kind == "class" => "Invalid partition name specified",
        Refusal::Unknown { .. } => "Invalid generic resource (gres) specification",
        Refusal::TooMany { .. } => "Invalid license specification",
        Refusal::NoBoxFits { demand, capacity, .. } if matches!(demand.memory, Memory::Bytes(bytes) if bytes > capacity.memory_bytes) => {
            "Memory specification can not be satisfied: Requested node configuration is not available"
        }
        Refusal::NoBoxFits { .. }
        | Refusal::TooFewBoxes { .. }
        | Refusal::NoSuchCards { .. }
        | Refusal::TiedTo(_) => "Requested node configuration is not available",
        Refusal::TooLong { .. } => {
            "Requested time limit is invalid (missing or exceeds some limit)"
        }
        Refusal::OverLimit(_) | Refusal::TooManySubmitted(_) | Refusal::QueueFull(_) => {
            "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
        }
        Refusal::NotWaiting(_) => "Job is no longer pending execution",
        _ => return None,
    })
}

pub fn no_such_job(target: Target) -> Error {
    ClientError::Failed(Failure::Refused(Refusal::NoSuchJob(target))).into()
}
