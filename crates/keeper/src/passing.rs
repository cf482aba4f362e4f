//! Handing descriptors to another process.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::cmsg_space;
use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};

/// Up to four.
pub(crate) fn send_files(socket: impl AsFd, files: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(4))];
    let mut extras = SendAncillaryBuffer::new(&mut space);
    extras.push(SendAncillaryMessage::ScmRights(files));
    net::sendmsg(socket, &[IoSlice::new(&[0])], &mut extras, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// None when the other end is gone.
pub(crate) fn receive_files(socket: impl AsFd) -> io::Result<Option<Vec<OwnedFd>>> {
    let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(4))];
    let mut extras = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::CMSG_CLOEXEC;
    let message = net::recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut extras, flags)?;
    let files = extras.drain().filter_map(|extra| match extra {
        RecvAncillaryMessage::ScmRights(files) => Some(files),
        _ => None,
    });
    Ok((message.bytes > 0).then_some(files.flatten().collect()))
}
