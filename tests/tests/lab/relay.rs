use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
};

use anyhow::Result;
use pennant_lab::{Lab, Relay, wait};

/// Returns the agent's and the hub's ends of a new connection through the relay.
fn connect(relay: &Relay, hub: &TcpListener) -> Result<(TcpStream, TcpStream)> {
    let ends = (TcpStream::connect(relay.addr())?, hub.accept()?.0);
    ends.0.set_read_timeout(Some(wait::DEADLINE))?;
    ends.1.set_read_timeout(Some(wait::DEADLINE))?;
    Ok(ends)
}

fn send(from: &mut TcpStream, to: &mut TcpStream, text: &str) -> Result<()> {
    from.write_all(text.as_bytes())?;
    from.shutdown(Shutdown::Write)?;
    assert_eq!(std::io::read_to_string(to)?, text);
    Ok(())
}

#[test]
fn forwards_counts_cuts_and_mends() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let relay = Relay::start(&Lab::new()?, listener.local_addr()?)?;

    let (mut agent, mut hub) = connect(&relay, &listener)?;
    send(&mut agent, &mut hub, "status")?;
    send(&mut hub, &mut agent, "a bundle")?;
    assert_eq!((relay.bytes_to_hub(), relay.bytes_to_agent()), (6, 8));

    let (mut agent, mut hub) = connect(&relay, &listener)?;
    relay.cut()?;
    assert_eq!(agent.read(&mut [0])?, 0);
    assert_eq!(hub.read(&mut [0])?, 0);
    wait::holds(
        "a refusal",
        || Ok(TcpStream::connect(relay.addr()).is_err()),
    )?;

    relay.mend()?;
    let (mut agent, mut hub) = connect(&relay, &listener)?;
    send(&mut agent, &mut hub, "back")?;
    assert_eq!((relay.bytes_to_hub(), relay.bytes_to_agent()), (10, 8));
    Ok(())
}
