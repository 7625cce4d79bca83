//! A node's own ext4, on a loop device. It needs root.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::run_tool;

const BYTES: u64 = 384 << 20;
/// `EXT4_IOC_SHUTDOWN` with `EXT4_GOING_FLAGS_NOLOGFLUSH`. Rust would need `unsafe` for an ioctl.
const SHUT_DOWN: &str =
    "import fcntl, os, struct, sys; fcntl.ioctl(os.open(sys.argv[1], os.O_RDONLY), 0x8004587D, struct.pack('I', 2))";

pub struct Disk {
    image: String,
    mount: String,
}

impl Disk {
    pub fn make(mount: &Path) -> Result<Disk> {
        let image = mount.with_extension("image");
        File::create_new(&image)?.set_len(BYTES)?;
        std::fs::create_dir(mount)?;
        let disk = Disk {
            image: image.to_string_lossy().into(),
            mount: mount.to_string_lossy().into(),
        };
        run_tool("mkfs.ext4", &["-q", "-b", "4096", "-m", "0", &disk.image])?;
        disk.mount()?;
        Ok(disk)
    }

    fn mount(&self) -> Result<()> {
        run_tool("mount", &["-o", "loop", &self.image, &self.mount]).map(drop)
    }

    /// Nothing more reaches the device, and whatever was not flushed is lost.
    pub fn cut_power(&self) -> Result<()> {
        run_tool("python3", &["-I", "-S", "-c", SHUT_DOWN, &self.mount]).map(drop)
    }

    /// No file on it may be open.
    pub fn restore_power(&self) -> Result<()> {
        run_tool("umount", &[&self.mount])?;
        self.mount()
    }

    /// Makes what the harness has done to the files outlast a power cut.
    pub fn flush(&self) -> Result<()> {
        Ok(nix::unistd::syncfs(File::open(&self.mount)?)?)
    }

    fn filler(&self) -> PathBuf {
        Path::new(&self.mount).join("filler")
    }

    pub fn fill(&self, left_bytes: u64) -> Result<()> {
        let disk = nix::sys::statvfs::statvfs(&*self.mount)?;
        let filler = File::create(self.filler())?;
        let length = (disk.blocks_available() * disk.fragment_size()).saturating_sub(left_bytes);
        match nix::fcntl::posix_fallocate(&filler, 0, length.max(1) as i64) {
            Err(nix::errno::Errno::ENOSPC) => Ok(()),
            filled => Ok(filled?),
        }
    }

    pub fn empty(&self) -> Result<()> {
        if self.filler().exists() {
            std::fs::remove_file(self.filler())?;
        }
        Ok(())
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        // Otherwise it goes with the namespace.
        let _ = run_tool("umount", &["--lazy", &self.mount]);
    }
}
