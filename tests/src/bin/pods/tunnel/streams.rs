//! The commands for which kubectl upgrades its connection: exec, cp, port-forward and debug.

use std::{collections::BTreeSet, fs, net::SocketAddr, process::Command};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use pennant_lab::{Terminal, http_get, run};
use serde_json::Value;

use super::person::Session;
use crate::{
    cluster::name,
    node::BUSYBOX,
    workload::{self, NAME},
    world::World,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    WebSocket,
    Spdy,
}

pub struct Streams<'a> {
    pub world: &'a World,
    pub session: &'a Session<'a>,
    pub pod: &'a Value,
    pub protocol: Protocol,
}

impl Streams<'_> {
    pub fn check(&self) -> Result<()> {
        let started = Timestamp::now();
        let label = format!("{:?}", self.protocol).to_lowercase();
        // This comes to about 4 MB, which is more than any window on the way.
        let content: String = rand::random_iter::<char>().take(1 << 20).collect();
        self.exec()?;
        self.copy(&label, &content)?;
        self.port_forward(&label, &content)?;
        self.debug_container(&label)?;
        self.check_protocol(started)
    }

    fn kubectl(&self, args: &[&str]) -> Command {
        let mut kubectl = self.session.kubectl(args);
        let uses_websocket = (self.protocol == Protocol::WebSocket).to_string();
        kubectl.env("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", &uses_websocket);
        kubectl.env("KUBECTL_PORT_FORWARD_WEBSOCKETS", &uses_websocket);
        kubectl
    }

    fn on_terminal(&self, args: &[&str]) -> Result<Terminal> {
        let (kubectl, mut sh) = (self.kubectl(args), self.world.lab.command("sh"));
        let script = r#"stty rows 33 cols 111; "$0" "$@"; echo "exit=$?""#;
        sh.args(["-c", script])
            .arg(kubectl.get_program())
            .args(args);
        sh.envs((kubectl.get_envs()).filter_map(|(name, value)| Some((name, value?))));
        Terminal::start(sh)
    }

    fn exec(&self) -> Result<()> {
        // The terminal's size travels apart from the keys, so the shell waits for it.
        self.on_terminal(&["exec", "-it", name(self.pod), "--", "sh"])?
            .enter(r#"until [ "$(stty size)" = "33 111" ]; do sleep 0.1; done"#)?
            .enter(r#"echo "$TEXT on $(tty)""#)?
            .expect("hello on /dev/pts/")?
            .enter("exit 7")?
            .expect("exit=7")?
            .succeeds()
    }

    fn copy(&self, file: &str, content: &str) -> Result<()> {
        let [sent, fetched] = ["sent", "fetched"]
            .map(|end| format!("{}/{file}.{end}", self.world.lab.dir().display()));
        let remote = format!("{}:{}/{file}", name(self.pod), workload::FOLDER);
        fs::write(&sent, content)?;
        run(self.kubectl(&["cp", &sent, &remote]), None)?;
        let arrived = fs::read(workload::folder(self.world, self.pod)?.join(file))?;
        ensure!(arrived == content.as_bytes(), "the pod's copy differs");
        run(self.kubectl(&["cp", &remote, &fetched]), None)?;
        ensure!(
            fs::read(fetched)? == content.as_bytes(),
            "the copy from the pod differs"
        );
        Ok(())
    }

    fn port_forward(&self, file: &str, content: &str) -> Result<()> {
        let target = format!("deployment/{NAME}");
        let forward = self.kubectl(&["port-forward", "--address=127.0.0.1", &target, ":8080"]);
        let forward = self.session.start(&forward)?;
        forward.wait_log(" -> 8080")?;
        let address: SocketAddr = (forward.log().split(' '))
            .find_map(|word| word.parse().ok())
            .context("kubectl has named no address")?;
        let (code, body) =
            http_get(address, &format!("/{file}")).with_context(|| forward.log_tail())?;
        ensure!(
            body == content,
            "the pod's web server answered {code}, with {} other bytes",
            body.len()
        );
        Ok(())
    }

    fn debug_container(&self, container: &str) -> Result<()> {
        let debug = ["debug", "-it", name(self.pod), "--profile=baseline"];
        let flags = ["--image", BUSYBOX, "--target", NAME, "-c", container];
        // Only the workload's process has this variable, so the container must share its processes.
        self.on_terminal(&[&debug[..], &flags, &["--", "sh"]].concat())?
            .enter("cat /proc/1/environ")?
            .expect("TEXT=hello")?
            .enter("exit")?
            .expect("exit=0")?
            .succeeds()
    }

    /// kubectl falls back to SPDY silently. A WebSocket opens with a GET, and SPDY with a POST.
    fn check_protocol(&self, since: Timestamp) -> Result<()> {
        let verb = match self.protocol {
            Protocol::WebSocket => "get",
            Protocol::Spdy => "create",
        };
        let streams = ["attach", "exec", "portforward"];
        let requests = self.world.edge.api.audit()?;
        let seen: BTreeSet<_> = (requests.iter())
            .filter(|it| it.received >= since && streams.contains(&it.subresource.as_str()))
            .map(|it| (it.subresource.as_str(), it.verb.as_str(), it.code))
            .collect();
        ensure!(
            seen == streams.map(|stream| (stream, verb, Some(101))).into(),
            "over {:?}, the audit log has {seen:?}",
            self.protocol
        );
        Ok(())
    }
}
