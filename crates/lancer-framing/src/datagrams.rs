//! Counting the datagrams that the kernel had to drop.

use std::os::fd::AsFd;

/// Returns a UDP socket's total drops. `SO_RXQ_OVFL` reports drops only with the next datagram, which may never come.
#[cfg(target_os = "linux")]
pub fn dropped_datagrams(socket: &impl AsFd) -> Option<u64> {
    use nix::{getsockopt_impl, libc, sockopt_impl};
    const DROPS: usize = libc::SK_MEMINFO_DROPS as usize;
    sockopt_impl!(MemoryCounts, GetOnly, libc::SOL_SOCKET, libc::SO_MEMINFO, [u32; DROPS + 1]);
    nix::sys::socket::getsockopt(socket, MemoryCounts).ok().map(|counts| counts[DROPS].into())
}

/// Returns `None`: only Linux reports drops.
#[cfg(not(target_os = "linux"))]
pub fn dropped_datagrams(_: &impl AsFd) -> Option<u64> {
    None
}
