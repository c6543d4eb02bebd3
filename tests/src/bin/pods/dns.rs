//! A DNS server for one name. It tests that Pennant's minimal image can resolve host names.

use std::{
    net::{Ipv4Addr, UdpSocket},
    thread,
};

use anyhow::{Context, Result};

use crate::network::BRIDGE;

const HEADER: usize = 12;

/// Answers queries on a background thread until the process ends.
pub fn serve(name: &str, address: Ipv4Addr) -> Result<()> {
    let socket = UdpSocket::bind((BRIDGE, 53)).context("starting the name server")?;
    let mut encoded = Vec::new();
    for label in name.split('.').chain([""]) {
        encoded.push(u8::try_from(label.len())?);
        encoded.extend(label.bytes());
    }
    thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((length, asker)) = socket.recv_from(&mut query) {
            if let Some(answer) = answer(&query[..length], &encoded, address) {
                let _ = socket.send_to(&answer, asker);
            }
        }
    });
    Ok(())
}

/// Answers a query for the name's IPv4 address. Other queries get no records. See RFC 1035, 4.1.
fn answer(query: &[u8], name: &[u8], address: Ipv4Addr) -> Option<Vec<u8>> {
    let rest = query.get(HEADER..)?;
    // The name ends in a zero, and a type and a class follow.
    let question = rest.get(..rest.iter().position(|byte| *byte == 0)? + 5)?;
    let known = question == [name, &[0, 1, 0, 1]].concat();
    let flags_and_counts = [0x85, 0x80, 0, 1, 0, known.into(), 0, 0, 0, 0];
    let mut answer = [&query[..2], &flags_and_counts, question].concat();
    if known {
        let (lifetime, length) = ([0, 0, 0, 60], [0, 4]);
        answer.extend([question, &lifetime, &length, &address.octets()].concat());
    }
    Some(answer)
}
