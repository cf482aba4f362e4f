use std::path::PathBuf;

use clap::Subcommand;
use rota_model::{Setting, SettingKey};

use super::Form;

#[derive(Subcommand)]
pub enum PolicyCommand {
    /// Change some settings, and keep the rest
    #[command(after_help = "\
Examples:
  rota policy set licenses.matlab.total=4
  rota policy set node_lease=10m admins+=ana,@staff    += extends a list
  rota policy set class.short.when.max_time=30m class.short.priority=1")]
    Set {
        #[arg(value_name = "KEY=VALUE", required = true)]
        settings: Vec<Setting>,
        /// Only say what would change
        #[arg(long)]
        dry_run: bool,
    },
    /// Take in the settings of a TOML file, and keep the rest
    #[command(after_help = "Example:\n  rota policy add stata.toml")]
    Add {
        /// Or - for standard input
        file: PathBuf,
        /// Only say what would change
        #[arg(long)]
        dry_run: bool,
    },
    /// Remove some settings, and keep the rest
    #[command(after_help = "Example:\n  rota policy unset licenses.stata class.short")]
    Unset {
        #[arg(value_name = "KEY", required = true)]
        keys: Vec<SettingKey>,
        /// Only say what would change
        #[arg(long)]
        dry_run: bool,
    },
    /// Replace the whole policy with a TOML file
    #[command(
        after_help = "Example:\n  rota policy show > policy.toml    Edit that, and then\n  rota policy apply policy.toml"
    )]
    Apply {
        /// Or - for standard input
        file: PathBuf,
        /// Only say what would change
        #[arg(long)]
        dry_run: bool,
    },
    /// Look for mistakes in a policy file; needs no node
    #[command(after_help = "Example:\n  rota policy check policy.toml")]
    Check {
        /// Or - for standard input
        file: PathBuf,
    },
    /// Print the policy
    #[command(after_help = "Example:\n  rota policy show > policy.toml")]
    Show(Form),
}
