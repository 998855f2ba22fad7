//! A connection between two processes of one user. Every wait on it has a deadline.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use rustix::process::geteuid;

use super::folder::Folder;
use super::message::{self, Body, HEAD_BYTES, Message};
use super::record::MemberId;
use super::system;
use crate::error::{Error, ErrorCode, Result};
use crate::process::Unforked;

/// The most that the kernel passes with one message.
pub(crate) const MAX_DESCRIPTORS: usize = 253;
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS));
const MAX_REQUEST_BYTES: usize = 1 << 20;
/// A body's memory grows as it arrives, and not by what its head claims.
const PIECE_BYTES: usize = 1 << 20;
pub(super) const SOCKET_FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

pub(crate) struct Connection {
    socket: Unforked<OwnedFd>,
    /// The peer's, or 0 if this process cannot see it.
    pub(super) pid: u32,
}

pub(super) fn new_socket() -> io::Result<Unforked<OwnedFd>> {
    Unforked::open(|| Ok(net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SOCKET_FLAGS, None)?))
}

impl Connection {
    /// It does not wait for the member.
    pub(super) fn to(folder: &Folder, member: MemberId) -> Result<Self> {
        let socket = new_socket().map_err(broken)?;
        folder.at_socket(member, |address| net::connect(&*socket, address)).map_err(broken)?;
        Self::checked(socket)
    }

    /// Refuses a peer of another user.
    pub(super) fn checked(socket: Unforked<OwnedFd>) -> Result<Self> {
        let (peer, user) = (system::peer_of(&*socket).map_err(broken)?, geteuid().as_raw());
        if peer.uid != user {
            return Err(failure(format!(
                "process {} runs as user {}, and only user {user} gets into this group",
                peer.pid, peer.uid
            )));
        }
        Ok(Self { socket, pid: peer.pid as u32 })
    }

    pub(crate) fn send(&self, body: &impl Body, deadline: Instant) -> Result<()> {
        self.send_with(body, &[], deadline)
    }

    /// With at most [`MAX_DESCRIPTORS`].
    pub(crate) fn send_with(
        &self,
        body: &impl Body,
        descriptors: &[BorrowedFd],
        deadline: Instant,
    ) -> Result<()> {
        let (bytes, mut space) = (message::frame(body), [MaybeUninit::uninit(); CONTROL_BYTES]);
        let (mut unsent, mut control) = (&bytes[..], SendAncillaryBuffer::new(&mut space));
        if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
            return Err(failure(format!("a message cannot carry {} descriptors", descriptors.len())));
        }
        while !unsent.is_empty() {
            let send = || net::sendmsg(self, &[IoSlice::new(unsent)], &mut control, SendFlags::NOSIGNAL);
            unsent = &unsent[self.when_ready(PollFlags::OUT, deadline, send)?..];
            control.clear();
        }
        Ok(())
    }

    pub(crate) fn receive(&self, deadline: Instant) -> Result<Message> {
        self.receive_at_most(usize::MAX, deadline)
    }

    pub(super) fn receive_request(&self, deadline: Instant) -> Result<Message> {
        self.receive_at_most(MAX_REQUEST_BYTES, deadline)
    }

    fn receive_at_most(&self, most_bytes: usize, deadline: Instant) -> Result<Message> {
        let (mut head, mut body, mut descriptors) = ([0; HEAD_BYTES], Vec::new(), Vec::new());
        self.fill(&mut head, &mut descriptors, deadline)?;
        let (kind, len) = message::read_head(head, most_bytes)?;
        while body.len() < len {
            let start = body.len();
            body.resize(len.min(start + PIECE_BYTES), 0);
            self.fill(&mut body[start..], &mut descriptors, deadline)?;
        }
        Ok(Message { kind, body, descriptors })
    }

    fn fill(&self, mut bytes: &mut [u8], descriptors: &mut Vec<OwnedFd>, deadline: Instant) -> Result<()> {
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        while !bytes.is_empty() {
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let receive =
                || net::recvmsg(self, &mut [IoSliceMut::new(bytes)], &mut control, RecvFlags::CMSG_CLOEXEC);
            let received = self.when_ready(PollFlags::IN, deadline, receive)?;
            for part in control.drain() {
                if let RecvAncillaryMessage::ScmRights(more) = part {
                    descriptors.extend(more);
                }
            }
            if received.flags.contains(ReturnFlags::CTRUNC) {
                return Err(failure("descriptors from another member were lost; check ulimit -n".into()));
            }
            if received.bytes == 0 {
                return Err(failure("the other process has closed the connection".into()));
            }
            bytes = &mut bytes[received.bytes..];
        }
        Ok(())
    }

    /// Whether the peer has given up, or died.
    pub(crate) fn is_abandoned(&self) -> bool {
        wait_for_any(&mut [PollFd::new(self, PollFlags::empty())], Some(Instant::now()))
    }

    fn when_ready<T>(
        &self,
        event: PollFlags,
        deadline: Instant,
        mut act: impl FnMut() -> rustix::io::Result<T>,
    ) -> Result<T> {
        loop {
            match act() {
                Err(Errno::AGAIN) if !wait_for_any(&mut [PollFd::new(self, event)], Some(deadline)) => {
                    return Err(no_answer());
                }
                Err(Errno::AGAIN | Errno::INTR) => {}
                outcome => return outcome.map_err(|error| broken(error.into())),
            }
        }
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// False if nothing has happened by the deadline.
pub(super) fn wait_for_any(watched: &mut [PollFd], deadline: Option<Instant>) -> bool {
    loop {
        let left =
            deadline.and_then(|end| Timespec::try_from(end.saturating_duration_since(Instant::now())).ok());
        match poll(watched, left.as_ref()) {
            Err(Errno::INTR) => {}
            outcome => return outcome.is_ok_and(|ready| ready > 0),
        }
    }
}

pub(super) fn no_answer() -> Error {
    failure("the other process did not answer in time; it may be stopped".into())
}

fn broken(error: io::Error) -> Error {
    match error.kind() {
        // Its queue of connections is full.
        ErrorKind::WouldBlock => no_answer(),
        _ => failure(format!("the other process cannot be reached: {error}")),
    }
}

fn failure(message: String) -> Error {
    Error::new(ErrorCode::FAILURE, message)
}
