//! A Lancer process with a network and a clock of its own.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

pub struct Node {
    pub name: String,
    pub address: String,
    /// Its working directory.
    dir: PathBuf,
    log: PathBuf,
    command_line: Vec<String>,
    process: Mutex<Option<Child>>,
}

impl Node {
    /// It does not run yet.
    pub fn new(
        name: &str,
        number: usize,
        dir: &Path,
        logs: &Path,
        command_line: Vec<String>,
    ) -> Result<Self> {
        let (address, dir) = (super::network::connect(name, number)?, dir.join(name));
        let command_line = command_line.iter().map(|word| word.replace("ADDRESS", &address)).collect();
        let log = logs.join(format!("{name}.log"));
        fs::create_dir(&dir).and_then(|()| File::create(&log))?;
        let node = Self { name: name.to_owned(), address, dir, log, command_line, process: Mutex::new(None) };
        node.set_clock(0).map(|()| node)
    }

    fn process(&self) -> MutexGuard<'_, Option<Child>> {
        self.process.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn start(&self) -> Result<()> {
        let log = File::options().append(true).open(&self.log)?;
        let mut command = Command::new("ip");
        command.args(["netns", "exec", &self.name, "env"]);
        command.args(self.clock()?.map(|(name, value)| format!("{name}={value}")));
        command.args(&self.command_line).current_dir(&self.dir).stdout(log.try_clone()?).stderr(log);
        *self.process() = Some(command.spawn()?);
        Ok(())
    }

    /// Starts it if it has given up, as its service manager would, and returns whether it had. A crash is an error.
    pub fn revive(&self) -> Result<bool> {
        let Some(status) = self.process().as_mut().map(Child::try_wait).transpose()?.flatten() else {
            return Ok(false);
        };
        ensure!(status.code().is_some_and(|code| code <= 2), "{} has crashed, with {status}", self.name);
        println!("{} has given up, with {status}, and is started again", self.name);
        self.start().map(|()| true)
    }

    pub fn pid(&self) -> Option<u32> {
        self.process().as_ref().map(Child::id)
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(self.process().as_ref().map_or(Ok(()), |child| kill_process(Pid::from_child(child), signal))?)
    }

    pub fn stop(&self, signal: Signal) -> Result<()> {
        self.revive()?;
        self.signal(signal)?;
        let child = self.process().take();
        Ok(child.map_or(Ok(()), |mut child| child.wait().map(drop))?)
    }

    /// The variables that give a process its clock.
    pub fn clock(&self) -> Result<[(&'static str, String); 6]> {
        Ok([
            ("LD_PRELOAD", faketime()?.display().to_string()),
            ("FAKETIME_TIMESTAMP_FILE", self.dir.join("clock").display().to_string()),
            ("FAKETIME_CACHE_DURATION", "1".into()),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
            // With this workaround, Java's timed waits return at once.
            ("FAKETIME_FORCE_MONOTONIC_FIX", "0".into()),
            ("NO_FAKE_STAT", "1".into()),
        ])
    }

    /// Within a second, its wall clock is so far ahead.
    pub fn set_clock(&self, ahead_seconds: i64) -> Result<()> {
        fs::write(self.dir.join("clock.new"), format!("{ahead_seconds:+}\n"))?;
        Ok(fs::rename(self.dir.join("clock.new"), self.dir.join("clock"))?)
    }

    pub fn log(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(&self.log)?).into_owned())
    }
}

fn faketime() -> Result<PathBuf> {
    let places = fs::read_dir("/usr/lib")?
        .flatten()
        .map(|dir| dir.path())
        .chain(["/usr/lib".into(), "/usr/lib64".into()]);
    let found = places.map(|dir| dir.join("faketime/libfaketimeMT.so.1")).find(|library| library.exists());
    found.context("clock jumps need libfaketime; install it")
}
