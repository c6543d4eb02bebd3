//! A real node: containerd, the kubelet and kube-proxy, with a network and mounts of their own.

use std::{
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use anyhow::{Context, Result};
use pennant_lab::{ControlPlane, Lab, Process, Tools, run};
use serde_json::{Value, json};

use crate::network::{BRIDGE, Site};

/// The image of test workloads, and of each pod's sandbox.
pub const BUSYBOX: &str = "busybox:static";

pub const CNI_CONFIG: &str = "/run/cni/net.d";

const SOCKET: &str = "/run/containerd/containerd.sock";

/// A script that keeps the node's namespaces alive. The node writes only under these tmpfs mounts.
const MACHINE: &str = r#"
for folder in /run /var/lib /var/log; do mount -n -t tmpfs tmpfs "$folder"; done
mkdir -p "$2"
mount --make-rshared /
echo "$1" >/proc/sys/kernel/hostname
echo mounted
exec sleep infinity
"#;

pub struct Node {
    pub site: Site,
    name: String,
    dir: PathBuf,
    lab: Arc<Lab>,
    daemons: Vec<Process>,
    machine: Process,
}

impl Node {
    /// Starts a node that has these images and no CNI, so it is not Ready.
    pub fn start(lab: &Arc<Lab>, api: &ControlPlane, site: Site, images: &[&Path]) -> Result<Self> {
        let name = format!("{}-node", api.name());
        let unshare = ["--net", "--mount", "--uts", "sh", "-ec", MACHINE, "machine"];
        let args = unshare.into_iter().chain([name.as_str(), CNI_CONFIG]);
        let machine = Process::new(lab, &name, "unshare", args)?;
        machine.start()?;
        machine.wait_log("mounted")?;
        site.connect(lab, machine.pid()?)?;
        let mut node = Self {
            site,
            dir: lab.dir().join(&name),
            name,
            lab: lab.clone(),
            daemons: Vec::new(),
            machine,
        };
        fs::create_dir(&node.dir)?;

        let config = node.write("containerd.toml", &containerd_config()?)?;
        let containerd = node.spawn("containerd".as_ref(), &[&format!("--config={config}")])?;
        containerd.wait_log("containerd successfully booted")?;
        node.daemons.push(containerd);
        for image in images {
            let mut import = node.ctr("images")?;
            import.arg("import").arg(image);
            run(import, None)?;
        }

        let tools = Tools::get()?;
        let kubeconfig = format!("--kubeconfig={}", api.kubeconfig().display());
        let resolver = node.write("resolv.conf", &format!("nameserver {BRIDGE}\n"))?;
        let config = node.write("kubelet.json", &kubelet_config(&resolver).to_string())?;
        let kubelet = node.spawn(
            &tools.beside("kubelet")?,
            &[
                &kubeconfig,
                &format!("--config={config}"),
                &format!("--node-ip={}", site.address()),
            ],
        )?;
        let path = node.path();
        kubelet.wait_for(&node.name, || Ok(api.get(&path)?.is_some()))?;
        let proxy = node.spawn(
            &tools.beside("kube-proxy")?,
            &[
                &kubeconfig,
                "--proxy-mode=nftables",
                &format!("--cluster-cidr={}", site.pods()),
                "--oom-score-adj=0",
                // With these at zero, kube-proxy leaves the machine's conntrack settings alone.
                "--conntrack-max-per-core=0",
                "--conntrack-tcp-timeout-established=0",
                "--conntrack-tcp-timeout-close-wait=0",
            ],
        )?;
        node.daemons.extend([kubelet, proxy]);
        Ok(node)
    }

    /// Returns the URL path of the Node object.
    pub fn path(&self) -> String {
        format!("/api/v1/nodes/{}", self.name)
    }

    pub fn install_cni(&self) -> Result<()> {
        let path = format!("/proc/{}/root{CNI_CONFIG}", self.machine.pid()?);
        Ok(fs::write(
            path + "/pods.conflist",
            self.site.cni().to_string(),
        )?)
    }

    /// Gives an image a second name.
    pub fn tag(&self, image: &str, alias: &str) -> Result<()> {
        let mut tag = self.ctr("images")?;
        tag.arg("tag")
            .args([image, alias].map(|name| format!("docker.io/library/{name}")));
        run(tag, None).map(drop)
    }

    /// Returns the folder in /proc of the process that a pod's first container runs.
    pub fn process(&self, pod: &Value) -> Result<PathBuf> {
        let id = pod["status"]["containerStatuses"][0]["containerID"].as_str();
        let id = id.and_then(|id| id.strip_prefix("containerd://"));
        let id = id.context("the pod has no container")?;
        let mut list = self.ctr("tasks")?;
        list.arg("list");
        let tasks = run(list, None)?;
        let pid = (tasks.lines()).find_map(|line| line.strip_prefix(id)?.split_whitespace().next());
        Ok(Path::new("/proc").join(pid.context("the container is not running")?))
    }

    /// Returns the node's nftables rules, in which kube-proxy keeps each Service's pods.
    pub fn packet_rules(&self) -> Result<String> {
        let mut nft = self.lab.command("nsenter");
        nft.args(self.enter()?).args(["nft", "list", "ruleset"]);
        run(nft, None)
    }

    pub fn log_tails(&self) -> String {
        self.daemons.iter().map(Process::log_tail).collect()
    }

    fn ctr(&self, subject: &str) -> Result<Command> {
        let mut ctr = self.lab.command("nsenter");
        ctr.args(self.enter()?)
            .args(["ctr", "--namespace=k8s.io", subject]);
        Ok(ctr)
    }

    fn spawn(&self, program: &Path, args: &[&str]) -> Result<Process> {
        let role = program.file_name().unwrap_or_default().display();
        let enter = self.enter()?;
        let line = (enter.iter().map(OsStr::new))
            .chain([program.as_os_str()])
            .chain(args.iter().map(OsStr::new));
        let process = Process::new(&self.lab, &format!("{}-{role}", self.name), "nsenter", line)?;
        process.start()?;
        Ok(process)
    }

    fn enter(&self) -> Result<[String; 4]> {
        let target = format!("--target={}", self.machine.pid()?);
        Ok([&target, "--net", "--mount", "--uts"].map(str::to_owned))
    }

    fn write(&self, name: &str, text: &str) -> Result<String> {
        let path = self.dir.join(name);
        fs::write(&path, text)?;
        Ok(path.display().to_string())
    }
}

pub fn cni_plugins() -> Result<&'static str> {
    ["/usr/lib/cni", "/usr/libexec/cni", "/opt/cni/bin"]
        .into_iter()
        .find(|folder| Path::new(folder).join("bridge").exists())
        .context("found no CNI plugins; install containernetworking-plugins")
}

fn containerd_config() -> Result<String> {
    let plugins = cni_plugins()?;
    Ok(format!(
        r#"version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "/run/containerd/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{BUSYBOX}"
restrict_oom_score_adj = true
# Its profile would stay in the kernel.
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{plugins}"
conf_dir = "{CNI_CONFIG}"
"#
    ))
}

fn kubelet_config(resolver: &str) -> Value {
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": format!("unix://{SOCKET}"),
        // The kubelet can be open, since only the test's own network reaches it.
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
        "clusterDNS": [BRIDGE],
        "resolvConf": resolver,
        "nodeStatusUpdateFrequency": "1s",
        // The kubelet must not manage the machine that runs the test.
        "cgroupDriver": "cgroupfs",
        "cgroupsPerQOS": false,
        "enforceNodeAllocatable": [],
        "failCgroupV1": false,
        "failSwapOn": false,
        "oomScoreAdj": 0,
        "makeIPTablesUtilChains": false,
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        "localStorageCapacityIsolation": false,
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "0%"},
    })
}
