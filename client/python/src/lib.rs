//! The native part of the Python package: `latchq-client`, in a form that Python can wait for. `_native.pyi` is its
//! reference.
//!
//! No Rust thread ever takes the GIL. Python's own threads and event loops poll, and are woken through a parked thread
//! or a pipe. So a handler that holds the GIL delays no lease, and the interpreter may end at any moment.

mod calls;
mod client;
mod convert;
mod loop_waker;
mod message;
mod pause;
mod pending;
mod process;
mod worker;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        client::{Client, Receipt, Watch},
        loop_waker::LoopWaker,
        message::Message,
        pause::Held,
        pending::Pending,
        process::{after_fork, mark_log, next_log},
        worker::{InstanceHandle, Worker},
    };

    #[pymodule_export]
    #[allow(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}
