//! A command line that has been checked, and the environment that it runs in.

use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Stdio;

/// Variables that give access to the cluster, which handlers do not inherit.
const CREDENTIALS: [&str; 3] = ["LATCHQ_TOKEN", "LATCHQ_TOKEN_FILE", "LATCHQ_CREDENTIALS"];

#[derive(Clone)]
pub(crate) struct Program {
    pub name: String,
    path: PathBuf,
    arguments: Vec<OsString>,
}

impl Program {
    pub fn find(words: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<Program, String> {
        let mut words = words.into_iter().map(|word| word.as_ref().to_owned());
        let program = words.next().ok_or("the command is empty")?;
        let name = program.to_string_lossy().into_owned();
        let Ok(path) = which::which(&program) else {
            return Err(format!("cannot run {name:?}: {}", why_not_found(&program, &name)));
        };
        check_interpreter(&path).map_err(|cause| format!("cannot run {name:?}: {cause}"))?;
        Ok(Program {
            name,
            path,
            arguments: words.collect(),
        })
    }

    pub fn command(&self) -> tokio::process::Command {
        let mut command = tokio::process::Command::new(&self.path);
        command.arg0(&self.name).args(&self.arguments).stderr(Stdio::piped());
        for variable in CREDENTIALS {
            command.env_remove(variable);
        }
        command
    }
}

fn why_not_found(program: &OsStr, name: &str) -> String {
    if !Path::new(program).is_file() {
        "there is no such program".to_owned()
    } else if name.contains('/') {
        "it is not executable; try chmod +x".to_owned()
    } else {
        format!("it is not on PATH; write ./{name} for the file here")
    }
}

/// Finds a script that the kernel or `env` would refuse, which would otherwise fail on every message.
fn check_interpreter(path: &Path) -> Result<(), String> {
    let mut head = Vec::new();
    // A program may be executable without being readable.
    let _ = std::fs::File::open(path).and_then(|file| file.take(256).read_to_end(&mut head));
    if head.starts_with(b"\xEF\xBB\xBF#!") {
        return Err("it starts with a byte-order mark; save it without one".to_owned());
    }
    let Some(script) = head.strip_prefix(b"#!") else {
        let is_text = !head.is_empty() && !head.contains(&0);
        if is_text {
            return Err("it is a script with no #! line; add one, or name its interpreter first".to_owned());
        }
        return Ok(());
    };
    let first_line = script.split(|byte| *byte == b'\n').next().unwrap_or_default();
    let line = String::from_utf8_lossy(first_line);
    if line.ends_with('\r') {
        return Err("it has Windows line endings; save it with Unix ones".to_owned());
    }
    let words: Vec<&str> = line.split_whitespace().collect();
    let interpreter = match words[..] {
        [env, interpreter] if env.ends_with("/env") => interpreter,
        [interpreter, ..] => interpreter,
        [] => "",
    };
    if which::which(interpreter).is_err() {
        return Err(format!("its interpreter {interpreter:?} is missing"));
    }
    Ok(())
}
