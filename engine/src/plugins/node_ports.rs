//! NodePorts: two pods cannot listen on one host port.

use crate::model::HostPort;

pub fn admits(taken: &[HostPort], wanted: &[HostPort]) -> bool {
    let clash = |a: &HostPort, b: &HostPort| {
        a.port == b.port
            && a.protocol == b.protocol
            && (a.ip.is_none() || b.ip.is_none() || a.ip == b.ip)
    };
    !wanted.iter().any(|port| taken.iter().any(|other| clash(port, other)))
}
