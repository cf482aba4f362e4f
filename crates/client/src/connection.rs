use std::io::{self, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use rota_format::{SocketDir, bulk_frames, frame, read_frame};
use rota_model::api::{Reply, Request, SOCKET, VERSION};

pub(crate) struct Connection {
    socket: BufReader<UnixStream>,
    /// Goes out with the first request.
    greeting: Vec<u8>,
}

impl Connection {
    pub fn open(node_dir: &Path) -> io::Result<Self> {
        let socket = UnixStream::connect(SocketDir::open(node_dir)?.address(SOCKET))?;
        Ok(Self { socket: BufReader::new(socket), greeting: frame(&VERSION) })
    }

    /// A node that hangs up may have said why, so a failure shows only in `receive`.
    pub fn send(&mut self, request: &Request) {
        let mut bytes = std::mem::take(&mut self.greeting);
        bytes.extend(frame(request));
        let _ = self.socket.get_mut().write_all(&bytes);
    }

    pub fn send_bulk(&mut self, contents: &[u8]) {
        let _ = bulk_frames(contents).try_for_each(|frame| self.socket.get_mut().write_all(&frame));
    }

    pub fn receive(&mut self) -> io::Result<Reply> {
        read_frame(&mut self.socket)
    }

    pub fn socket(&self) -> &UnixStream {
        self.socket.get_ref()
    }
}
