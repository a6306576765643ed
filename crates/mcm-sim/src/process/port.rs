//! Loopback ports for child processes to listen on.

use std::fmt;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;

use anyhow::{Context, Result};

/// Below the range from which kernels pick, so no outgoing connection takes a reserved port.
const CANDIDATES: Range<u16> = 15_000..30_000;
const ATTEMPTS: usize = 1000;

/// A free TCP port on 127.0.0.1 that no other [`Port`], in any process, has while this one lives.
///
/// The claim is the UDP port of the same number. That leaves the TCP port to the child, and holds
/// while the child restarts.
#[derive(Debug)]
pub struct Port {
    number: u16,
    _claim: UdpSocket,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        let mut outcome = Self::claim(rand::random_range(CANDIDATES));
        for _ in 1..ATTEMPTS {
            outcome = outcome.or_else(|_| Self::claim(rand::random_range(CANDIDATES)));
        }
        outcome.with_context(|| format!("found no free loopback port in {CANDIDATES:?}"))
    }

    fn claim(number: u16) -> std::io::Result<Self> {
        let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number))?;
        TcpListener::bind((Ipv4Addr::LOCALHOST, number))?;
        Ok(Self { number, _claim: claim })
    }

    pub fn number(&self) -> u16 {
        self.number
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reserved_port_cannot_be_reserved_again() {
        let port = Port::reserve().unwrap();
        assert!(Port::claim(port.number()).is_err());
    }

    #[test]
    fn a_port_that_is_listened_on_is_passed_over() {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        assert!(Port::claim(listener.local_addr().unwrap().port()).is_err());
    }
}
