//! The harness's side of `shim.c`.

use std::ffi::OsString;
use std::fs::File;
use std::net::Ipv4Addr;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::run_tool;

#[derive(Clone, Copy)]
pub enum Control {
    ClockOffsetSeconds,
    FsyncDelayMs,
    FsyncFails,
    ClockHits,
    FsyncHits,
}

const CONTROL_BYTES: usize = 8 * (Control::FsyncHits as usize + 1);

pub struct Shim {
    controls: File,
    /// What the process needs in order to load it.
    pub environment: Vec<(&'static str, OsString)>,
}

/// Returns the library.
pub fn build(dir: &Path) -> Result<PathBuf> {
    let source = dir.join("shim.c");
    let library = dir.join("shim.so");
    std::fs::write(&source, include_str!("shim.c"))?;
    run_tool(
        "cc",
        &[
            "-shared",
            "-fPIC",
            &source.to_string_lossy(),
            "-o",
            &library.to_string_lossy(),
            "-ldl",
        ],
    )?;
    Ok(library)
}

impl Shim {
    pub fn new(library: &Path, process: &str, address: Ipv4Addr) -> Result<Shim> {
        let path = library.with_file_name(format!("{process}.control"));
        let shim = Shim {
            controls: File::create_new(&path)?,
            environment: vec![
                ("LD_PRELOAD", library.into()),
                ("SHIM_CONTROL", path.into()),
                ("SHIM_ADDRESS", address.to_string().into()),
            ],
        };
        shim.reset()?;
        Ok(shim)
    }

    pub fn set(&self, control: Control, value: i64) -> Result<()> {
        Ok(self.controls.write_all_at(&value.to_ne_bytes(), 8 * control as u64)?)
    }

    pub fn get(&self, control: Control) -> Result<i64> {
        let mut value = [0; 8];
        self.controls.read_exact_at(&mut value, 8 * control as u64)?;
        Ok(i64::from_ne_bytes(value))
    }

    pub fn reset(&self) -> Result<()> {
        Ok(self.controls.write_all_at(&[0; CONTROL_BYTES], 0)?)
    }
}
