//! The socket between `shardine up` and a child, which has it as standard input.
//!
//! The supervisor sends open descriptors down it once, and a child that fails sends its error back. The child's end
//! reaches end of file when the supervisor dies, however it dies, and the child then exits.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, ensure};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};

/// The cluster's lock and two listeners.
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(3));

pub struct Lifeline(UnixStream);

impl Lifeline {
    /// Returns the supervisor's end, and the child's with `descriptors` waiting in it.
    pub fn offer(descriptors: &[BorrowedFd<'_>]) -> Result<(Lifeline, OwnedFd)> {
        let (supervisor, child) = UnixStream::pair()?;
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        let mut control = SendAncillaryBuffer::new(&mut space);
        ensure!(control.push(SendAncillaryMessage::ScmRights(descriptors)), "too many descriptors for a child");
        sendmsg(&supervisor, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
        Ok((Lifeline(supervisor), child.into()))
    }

    /// Takes the child's end and what was offered, and from then on ends this process with the supervisor.
    pub fn accept() -> Result<(Lifeline, Vec<OwnedFd>)> {
        let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        recvmsg(&socket, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::empty())
            .context("--supervised is only for `shardine up` to pass")?;
        let descriptors = match control.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(descriptors)) => descriptors.collect(),
            _ => Vec::new(),
        };
        std::thread::Builder::new().name("lifeline".into()).spawn(|| {
            _ = io::copy(&mut io::stdin(), &mut io::sink());
            // A clean stop would keep the next `up` waiting for the folder, and the log has all that was acknowledged.
            std::process::exit(1);
        })?;
        Ok((Lifeline(socket), descriptors))
    }

    pub fn report(&mut self, error: &anyhow::Error) {
        _ = write!(self.0, "{error:#}");
    }

    /// The error of a child that has exited, if it reported one.
    pub fn last_words(mut self) -> Option<String> {
        let mut words = String::new();
        _ = self.0.read_to_string(&mut words);
        (!words.is_empty()).then_some(words)
    }
}
