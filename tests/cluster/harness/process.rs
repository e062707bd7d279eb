//! One run of the binary, which ends with the test.

use std::process::{ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use super::bounded;

pub struct Process {
    child: Child,
    output: Lines<BufReader<ChildStdout>>,
}

pub fn shardine(arguments: &[impl AsRef<str>]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_shardine"));
    // The binary reads its flags from the environment too, where the developer's own may name a real cluster.
    command.env_clear().env("RUST_BACKTRACE", "1").args(arguments.iter().map(AsRef::as_ref));
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    command
}

impl Process {
    pub fn start(name: &str, command: &mut Command) -> Process {
        let mut child = command.spawn().unwrap();
        let (name, mut log) = (name.to_owned(), BufReader::new(child.stderr.take().unwrap()).lines());
        // Printed from here, the log is shown only if the test fails.
        tokio::spawn(async move {
            while let Ok(Some(line)) = log.next_line().await {
                eprintln!("[{name}] {line}");
            }
        });
        Process { output: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    /// The rest of the next line that starts with `prefix`.
    pub async fn announced(&mut self, prefix: &str) -> String {
        loop {
            let line = bounded(prefix, self.output.next_line()).await.unwrap();
            let line = line.unwrap_or_else(|| panic!("the process ended before it printed {prefix:?}"));
            if let Some(rest) = line.strip_prefix(prefix) {
                return rest.to_owned();
            }
        }
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.child.id().unwrap() as i32).unwrap(), signal).unwrap();
    }

    /// Ctrl-C.
    pub async fn interrupt(mut self) -> ExitStatus {
        self.signal(Signal::INT);
        bounded("a clean stop", self.child.wait()).await.unwrap()
    }

    /// `kill -9`.
    pub async fn kill(mut self) {
        assert_eq!(self.child.try_wait().unwrap(), None, "the process had ended by itself");
        self.child.kill().await.unwrap();
    }
}
