//! Starting etcd, API servers and controller managers.

mod api;

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};
use serde_json::{Value, json};

pub use self::api::{ApiError, condition};
use crate::{
    AuditEvent, Lab, Process, Tools, User, audit, credentials, http_get, runtime::in_parallel,
};

const HOUSEKEEPING: &[&str] = &[
    "clusterrole-aggregation-controller",
    "garbage-collector-controller",
    "namespace-controller",
    "persistentvolume-protection-controller",
    "persistentvolumeclaim-protection-controller",
    "root-ca-certificate-publisher-controller",
    "serviceaccount-controller",
    "ttl-after-finished-controller",
];

/// Which of Kubernetes' controllers run. None run if [`Tools`] has no controller manager.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Controllers {
    /// No controller manager, so a deleted namespace never goes away.
    Off,
    /// The controllers for namespaces, garbage collection, role aggregation and the like. None of
    /// them writes a workload's status, so a test can write that status itself.
    Housekeeping,
    /// Every controller that runs by default. Without a node, pods stay pending.
    All,
}

/// A cluster without nodes: an API server and, optionally, its controllers.
pub struct ControlPlane {
    name: String,
    dir: PathBuf,
    kubeconfig: PathBuf,
    audit_log: PathBuf,
    client: kube::Client,
    tools: &'static Tools,
    controller_manager: Option<Process>,
    api_server: Process,
    _etcd: Arc<Etcd>,
    pub(crate) lab: Arc<Lab>,
}

impl ControlPlane {
    /// Starts one control plane in a lab of its own.
    pub fn start(name: &str, controllers: Controllers) -> Result<Self> {
        let mut planes = Self::start_all(&Lab::new()?, &[(name, controllers)])?;
        planes.pop().context("no control plane was started")
    }

    /// Starts control planes in parallel, on one etcd, and waits until they are ready.
    pub fn start_all(lab: &Arc<Lab>, planes: &[(&str, Controllers)]) -> Result<Vec<Self>> {
        Self::start_on(lab, Ipv4Addr::LOCALHOST, planes, &[])
    }

    /// Starts control planes for real nodes to join. They run every controller, and also audit
    /// service accounts. They listen on `ip`, which must be in the caller's own network namespace.
    pub fn start_for_nodes(lab: &Arc<Lab>, ip: Ipv4Addr, names: &[&str]) -> Result<Vec<Self>> {
        let planes: Vec<_> = names.iter().map(|name| (*name, Controllers::All)).collect();
        let accounts = json!({"level": "Metadata", "userGroups": ["system:serviceaccounts"]});
        Self::start_on(lab, ip, &planes, &[accounts])
    }

    pub(crate) fn start_on(
        lab: &Arc<Lab>,
        ip: Ipv4Addr,
        planes: &[(&str, Controllers)],
        audit_rules: &[Value],
    ) -> Result<Vec<Self>> {
        let tools = Tools::get()?;
        let etcd = Arc::new(Etcd::start(lab, tools)?);
        in_parallel(planes, |&(name, controllers)| {
            let mut plane = Self::prepare(lab, tools, &etcd, name, ip, audit_rules)?;
            plane.start_api_server()?;
            plane.controller_manager = plane.start_controllers(controllers)?;
            Ok(plane)
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the path of the kubeconfig of [`User::Admin`].
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// Returns the path of the given user's kubeconfig.
    pub fn kubeconfig_of(&self, user: User) -> PathBuf {
        user.kubeconfig_in(&self.dir)
    }

    /// Whether a controller manager runs.
    pub fn has_controllers(&self) -> bool {
        self.controller_manager.is_some()
    }

    /// Returns every request of [`User::Hub`] and [`User::Agent`] so far, in order of arrival.
    pub fn audit(&self) -> Result<Vec<AuditEvent>> {
        self.audit_after(&mut 0)
    }

    /// Like [`Self::audit`], but continues from `offset` and advances it. A request that was in
    /// flight at the last call is returned again.
    pub fn audit_after(&self, offset: &mut u64) -> Result<Vec<AuditEvent>> {
        audit::read(&self.audit_log, offset)
    }

    /// Kills the API server, starts it on the same port and waits until it is ready.
    pub fn restart_api_server(&self) -> Result<()> {
        self.api_server.kill()?;
        audit::trim(&self.audit_log)?;
        self.start_api_server()
    }

    fn prepare(
        lab: &Arc<Lab>,
        tools: &'static Tools,
        etcd: &Arc<Etcd>,
        name: &str,
        ip: Ipv4Addr,
        audit_rules: &[Value],
    ) -> Result<Self> {
        let dir = lab.dir().join("clusters").join(name);
        fs::create_dir_all(lab.dir().join("clusters"))?;
        fs::create_dir(&dir).with_context(|| format!("making a control plane named {name:?}"))?;
        let addr = SocketAddr::from((ip, lab.free_addr()?.port()));
        let credentials = credentials::write(&dir, name, addr)?;
        let policy = audit::policy(audit_rules);
        let for_nodes = !ip.is_loopback();
        fs::write(dir.join("audit-policy.json"), policy.to_string())?;
        let audit_log = lab.logs().join(format!("{name}-audit.jsonl"));
        fs::write(&audit_log, "")?;

        let files = dir.display();
        let args = [
            format!("--etcd-servers=http://{}", etcd.addr),
            format!("--etcd-prefix=/{name}"),
            format!("--bind-address={}", addr.ip()),
            format!("--advertise-address={}", addr.ip()),
            format!("--secure-port={}", addr.port()),
            if for_nodes {
                // A node's name does not resolve.
                "--kubelet-preferred-address-types=InternalIP".into()
            } else {
                // The endpoint reconciler refuses a loopback address.
                "--endpoint-reconciler-type=none".into()
            },
            // Without this, a webhook makes the server dial a cluster IP, off this machine.
            "--enable-aggregator-routing=true".into(),
            "--service-cluster-ip-range=10.96.0.0/16".into(),
            "--allow-privileged=true".into(),
            "--authorization-mode=RBAC".into(),
            format!("--token-auth-file={files}/tokens.csv"),
            format!("--tls-cert-file={files}/tls.crt"),
            format!("--tls-private-key-file={files}/tls.key"),
            "--service-account-issuer=https://kubernetes.default.svc".into(),
            format!("--service-account-key-file={files}/sa.pub"),
            format!("--service-account-signing-key-file={files}/sa.key"),
            format!("--audit-policy-file={files}/audit-policy.json"),
            format!("--audit-log-path={}", audit_log.display()),
            "--audit-log-mode=blocking".into(),
            // The size is in MiB. A log rotation would hide earlier requests from `audit`.
            "--audit-log-maxsize=100000".into(),
        ];
        let label = format!("{name}-apiserver");
        Ok(Self {
            name: name.to_owned(),
            kubeconfig: User::Admin.kubeconfig_in(&dir),
            dir,
            audit_log,
            client: api::client(addr, credentials)?,
            tools,
            controller_manager: None,
            api_server: kubernetes_process(lab, &label, &tools.api_server, args)?,
            _etcd: etcd.clone(),
            lab: lab.clone(),
        })
    }

    fn start_api_server(&self) -> Result<()> {
        self.api_server.start()?;
        let what = format!("the API server of {}", self.name);
        self.api_server.wait_for(&what, || {
            // The default namespace is created in the background, and /readyz does not wait for it.
            Ok(self.get("/readyz")?.is_some() && self.get("/api/v1/namespaces/default")?.is_some())
        })
    }

    fn start_controllers(&self, controllers: Controllers) -> Result<Option<Process>> {
        let (program, selection) = match (&self.tools.controller_manager, controllers) {
            (None, _) | (_, Controllers::Off) => return Ok(None),
            (Some(program), Controllers::Housekeeping) => (program, HOUSEKEEPING.join(",")),
            (Some(program), Controllers::All) => (program, "*".to_owned()),
        };
        let files = self.dir.display();
        let args = [
            format!("--kubeconfig={}", self.kubeconfig.display()),
            format!("--controllers={selection}"),
            "--leader-elect=false".into(),
            "--secure-port=0".into(),
            "--kube-api-qps=200".into(),
            "--kube-api-burst=400".into(),
            format!("--root-ca-file={files}/ca.crt"),
            format!("--service-account-private-key-file={files}/sa.key"),
            // The controller manager creates this folder, which by default is under /usr.
            format!("--flex-volume-plugin-dir={files}/volume-plugins"),
        ];
        let label = format!("{}-controllers", self.name);
        let process = kubernetes_process(&self.lab, &label, program, args)?;
        process.start()?;
        process.wait_for(&format!("the controllers of {}", self.name), || {
            let account = self.get("/api/v1/namespaces/default/serviceaccounts/default")?;
            Ok(account.is_some())
        })?;
        Ok(Some(process))
    }
}

fn kubernetes_process(
    lab: &Arc<Lab>,
    label: &str,
    program: &Path,
    args: impl IntoIterator<Item = String>,
) -> Result<Process> {
    let process = Process::new(lab, label, program, args)?.quiet();
    // Tests run dozens of these at once, so extra threads only cost time. The benchmark is a
    // release build, and keeps its threads.
    if cfg!(debug_assertions) {
        process.set_env("GOMAXPROCS", "1");
    }
    Ok(process)
}

struct Etcd {
    addr: SocketAddr,
    _process: Process,
}

impl Etcd {
    fn start(lab: &Arc<Lab>, tools: &Tools) -> Result<Self> {
        let (addr, peer) = (lab.free_addr()?, lab.free_addr()?);
        let args = [
            format!("--data-dir={}/etcd-{}", lab.dir().display(), addr.port()),
            format!("--listen-client-urls=http://{addr}"),
            format!("--advertise-client-urls=http://{addr}"),
            format!("--listen-peer-urls=http://{peer}"),
            format!("--initial-advertise-peer-urls=http://{peer}"),
            format!("--initial-cluster=default=http://{peer}"),
            "--unsafe-no-fsync".into(),
        ];
        let process = kubernetes_process(lab, "etcd", &tools.etcd, args)?;
        process.start()?;
        process.wait_for("etcd", || Ok(http_get(addr, "/health")?.0 == 200))?;
        Ok(Self {
            addr,
            _process: process,
        })
    }
}
