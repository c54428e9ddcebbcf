//! A running program: its output, its last words, and its end.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use config::template::{Place, Template, Variables};
use jiff::SignedDuration;
use replies::{Failure, Kind};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStderr, ChildStdout, Command};
use tokio::time::{sleep, timeout};

/// Leads the program's process group, and waits for the driver. A line from that asks the group to end. The end of its
/// input, which comes even if the driver is killed, removes the directory and kills the group.
const KEEPER: &str =
    r#"trap '' TERM HUP TTIN TTOU; read -r _ && kill -TERM 0 && read -r _; rm -rf -- "$1"; kill -KILL 0"#;
/// From being asked to end to being killed.
const GRACE: Duration = Duration::from_secs(2);
const CHUNK: usize = 1 << 16;
const LAST_WORDS: usize = 1500;

pub struct Program {
    pub name: String,
    /// The program, and then its keeper.
    processes: Option<(Child, Child)>,
    stdout: Option<ChildStdout>,
    stderr: Option<ChildStderr>,
    /// The end of its stderr.
    said: Vec<u8>,
    timeout: Duration,
}

fn arguments(command: &[Template], variables: &Variables) -> Result<Vec<String>> {
    let mut arguments = Vec::<String>::new();
    for template in command {
        let Some(argument) = template.render(variables, Place::Value)? else {
            // As a query's parameter is, an option is left out while it has no value.
            ensure!(
                template.source.starts_with("--") && template.source.contains('='),
                "{} in request.command has no value",
                template.source
            );
            continue;
        };
        let is_option =
            argument.starts_with('-') && argument.parse::<f64>().is_err() && !arguments.iter().any(|it| it == "--");
        ensure!(
            !(is_option && template.begins_with_variable()),
            "\"{argument}\" would be taken for an option; put \"--\" before it"
        );
        arguments.push(argument);
    }
    Ok(arguments)
}

impl Program {
    /// Each of `files` is a variable, and the contents of the file that it is to name.
    pub fn start(
        command: &[Template],
        mut variables: Variables,
        files: &[(&str, String)],
        directory: &Path,
        timeout: Duration,
    ) -> Result<Self> {
        let private = tempfile::Builder::new()
            .prefix("pg-intake-")
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .tempdir()?;
        let mut keeper = Command::new("/bin/sh");
        keeper.args(["-c", KEEPER, "pg-intake"]).arg(private.path()).process_group(0);
        let keeper = keeper
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .context("cannot start /bin/sh")?;
        let private = private.keep();
        for (variable, contents) in files {
            let path = private.join(variable.replace("_file", ".json"));
            std::fs::write(&path, contents).with_context(|| format!("cannot write {}", path.display()))?;
            std::fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
            variables.insert((*variable).into(), path.to_string_lossy().into());
        }
        let (arguments, directory) = (arguments(command, &variables)?, std::path::absolute(directory.join("."))?);
        let name = arguments[0].clone();
        let mut program = Command::new(if name.contains('/') { directory.join(&name) } else { name.clone().into() });
        program
            .args(&arguments[1..])
            .current_dir(directory)
            .process_group(keeper.id().context("its keeper has gone")? as i32);
        let program = program.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = program.spawn().with_context(|| format!("cannot start {name}"))?;
        let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
        Ok(Self { name, processes: Some((child, keeper)), stdout, stderr, said: Vec::new(), timeout })
    }

    /// Adds the next piece of its output. False once it has exited with 0. It runs only as fast as this is called.
    pub async fn read(&mut self, into: &mut Vec<u8>) -> Result<bool, Failure> {
        into.reserve(CHUNK);
        loop {
            let (child, _) = self.processes.as_mut().expect("only dropping takes them");
            let has_output = self.stdout.is_some();
            tokio::select! {
                biased;
                Some(read) = async { Some(self.stdout.as_mut()?.read_buf(into).await) } => match read {
                    Ok(0) => self.stdout = None,
                    Ok(_) => return Ok(true),
                    Err(error) => return Err(self.failure(Kind::Program, &format!("cannot be read: {error}"))),
                },
                Some(read) = async { Some(self.stderr.as_mut()?.read_buf(&mut self.said).await) } => {
                    self.stderr.take_if(|_| !matches!(read, Ok(1..)));
                    self.said.drain(..self.said.len().saturating_sub(CHUNK));
                }
                ended = child.wait(), if !has_output => return match ended {
                    Ok(status) if status.success() => Ok(false),
                    Ok(status) => Err(self.failure(Kind::Program, &format!("ended with {status}"))),
                    Err(error) => Err(self.failure(Kind::Program, &format!("was lost: {error}"))),
                },
                () = sleep(self.timeout) => {
                    let timeout = SignedDuration::try_from(self.timeout).unwrap_or_default();
                    return Err(self.failure(Kind::Timeout, &format!("was silent for {timeout:#} (see request.timeout)")));
                }
            }
        }
    }

    /// Adds all of its output.
    pub async fn read_all(&mut self, into: &mut Vec<u8>, max_size: usize) -> Result<(), Failure> {
        while self.read(into).await? {
            if into.len() > max_size {
                let limit = bytesize::ByteSize(max_size as u64);
                return Err(self.failure(Kind::Reply, &format!("wrote more than reply.max_size ({limit})")));
            }
        }
        Ok(())
    }

    /// With the end of its stderr, whose secrets go before it is cut.
    pub fn failure(&self, kind: Kind, problem: &str) -> Failure {
        let said = secrets::scrub(String::from_utf8_lossy(&self.said).trim());
        let end = &said[said.ceil_char_boundary(said.len().saturating_sub(LAST_WORDS))..];
        let words =
            if end.is_empty() { String::new() } else { format!("; it said: {}", secrets::shorten(end, LAST_WORDS)) };
        Failure::new(kind, format!("{} {problem}{words}", self.name))
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let Some((mut child, mut keeper)) = self.processes.take() else { return };
        // The driver does not exit before such a task has ended.
        tokio::task::spawn_local(async move {
            if let (Ok(None), Some(input)) = (child.try_wait(), &mut keeper.stdin) {
                let _ = input.write_all(b"\n").await;
                let _ = timeout(GRACE, child.wait()).await;
            }
            let _ = timeout(GRACE, keeper.wait()).await;
        });
    }
}
