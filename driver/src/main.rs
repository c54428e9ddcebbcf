//! The network side of pg_intake. It keeps no file and no policy: the database decides and remembers.

#![forbid(unsafe_code)]

mod base;
mod commands;
mod database;
mod source;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use config::{BadConfig, Config};

use crate::base::console::Console;
use crate::base::exit::{self, Exit};
use crate::commands::{audit, check, init, preview, relay, report, retry, run, serve, status, validate};

#[cfg(feature = "kafka")]
const LONG_VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "\nbuilt with Kafka");
#[cfg(not(feature = "kafka"))]
const LONG_VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "\nbuilt without Kafka, which --features kafka adds");

/// Collects data from remote APIs into PostgreSQL, at the speed that its other users can bear.
#[derive(Parser)]
#[command(version, long_version = LONG_VERSION, after_help = exit::HELP)]
struct Arguments {
    /// The configuration [default: intake.toml]
    #[arg(long, short, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print results as JSON, one object a line
    #[arg(long, global = true)]
    json: bool,
    /// Log each request to standard error; twice, also its headers and the start of each body
    #[arg(long, short, global = true, action = clap::ArgAction::Count)]
    verbose: u8,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Add a job for a URL or a file to the configuration
    Init(init::Options),
    /// Collect what is due
    Run(run::Options),
    /// Run the jobs, checks and relay when they are due, until stopped; SIGHUP reads the file again
    Serve(serve::Options),
    /// Show what jobs would write, or propose their tables and their missing keys; writes no row
    Preview(preview::Options),
    /// Write rejected records again
    Retry {
        /// The jobs whose rejects to try [default: all]
        #[arg(value_name = "JOB")]
        jobs: Vec<String>,
    },
    /// Check the configuration, the connection, the tables and the grants
    Validate,
    /// Show what needs a look, worst first, and the state of every job
    Status {
        /// Exit with 1 if there is a problem, or something is not known
        #[arg(long)]
        check: bool,
    },
    /// Write the state of everything as one HTML page
    Report {
        /// Where to write it [default: standard output]
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Ping sites over each route, and record what is found
    Check {
        /// The [checks.NAME] to make [default: all]
        #[arg(value_name = "NAME")]
        names: Vec<String>,
    },
    /// Compare the keys that sources list with the tables
    Audit {
        /// The jobs to audit [default: those with an audit section]
        #[arg(value_name = "JOB")]
        jobs: Vec<String>,
    },
    /// Deliver the outbox's events until stopped
    Relay {
        /// The [relay.NAME] to serve [default: all]
        #[arg(value_name = "NAME")]
        names: Vec<String>,
    },
    /// Print a JSON Schema of the configuration, for editors
    Schema,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Write the man pages
    #[command(hide = true)]
    Man { directory: PathBuf },
}

async fn dispatch(arguments: Arguments) -> anyhow::Result<Exit> {
    let console = Console { json: arguments.json };
    source::http::trace::set_verbosity(arguments.verbose);
    let path = arguments.config.as_deref().unwrap_or(config::DEFAULT_PATH.as_ref());
    let has_file = arguments.config.is_some() || Path::new(config::DEFAULT_PATH).exists();
    let config = || match has_file {
        true => Config::load(path),
        false => {
            Err(BadConfig(format!("cannot read {}: there is none here; pg-intake init URL writes one", path.display())))
        }
    };
    let optional_config = || if has_file { config() } else { Ok(Config::default()) };
    match arguments.command {
        Command::Init(options) if path.exists() => init::command(&config()?, &options, console).await,
        Command::Init(options) => init::command(&Config::empty(path), &options, console).await,
        Command::Run(options) => run::command(&config()?, &options, console).await,
        Command::Serve(options) => serve::command(path, &options, console).await,
        Command::Preview(options) if options.is_url() => preview::command(&optional_config()?, &options, console).await,
        Command::Preview(options) => preview::command(&config()?, &options, console).await,
        Command::Retry { jobs } => retry::command(&config()?, &jobs, console).await,
        Command::Validate => validate::command(&config()?, console).await,
        Command::Status { check } => status::command(&optional_config()?, check, console).await,
        Command::Report { output: path } => report::command(&optional_config()?, path.as_deref()).await,
        Command::Check { names } => check::command(&config()?, &names, console).await,
        Command::Audit { jobs } => audit::command(&config()?, &jobs, console).await,
        Command::Relay { names } => relay::command(&config()?, &names).await,
        Command::Schema => {
            Ok(writeln!(std::io::stdout(), "{:#}", config::schema::of_file()).map(|()| Exit::Completed)?)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "pg-intake", &mut script);
            Ok(std::io::stdout().write_all(&script).map(|()| Exit::Completed)?)
        }
        Command::Man { directory } => {
            Ok(clap_mangen::generate_to(Arguments::command(), directory).map(|()| Exit::Completed)?)
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let tasks = tokio::task::LocalSet::new();
    let exit = tasks.run_until(dispatch(Arguments::parse())).await.unwrap_or_else(|error| Exit::of_error(&error));
    // A token that is being renewed must be stored, however the command has ended.
    tasks.await;
    exit.into()
}
