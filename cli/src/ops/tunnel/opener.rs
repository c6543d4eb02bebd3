//! Keeps one session open until its time is over, and opens another if it breaks.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use pennant_api::{
    session::{Access, LONGEST, SessionSpec, SessionStatus},
    text::{clip, printable},
};
use pennant_runtime::{
    client::Request,
    tunnel::client::{Connector, Error, Pipe, Session},
};
use serde_json::{Value, json};
use tokio::{sync::Mutex, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use crate::{client::ClusterClient, flags::WorkArgs, ops::target::Target, output};

const FIRST_POLL: Duration = Duration::from_millis(5);
const SLOWEST_POLL: Duration = Duration::from_millis(300);
/// An agent must look offline for this long, so that a reconnect fails no session.
const OFFLINE_GRACE: Duration = Duration::from_secs(3);
const OPENING_TIME: Duration = Duration::from_secs(45);

pub struct Opener {
    hub: ClusterClient,
    cluster: String,
    spec: SessionSpec,
    until: Timestamp,
    open: Mutex<Option<OpenSession>>,
}

struct OpenSession {
    connector: Connector,
    status: SessionStatus,
    /// It renews the session, and finishes when the session does.
    keeper: AbortOnDropHandle<()>,
}

impl Opener {
    pub async fn new(
        hub: &ClusterClient,
        work: &WorkArgs,
        until: Timestamp,
        reason: Option<&str>,
    ) -> Result<Self> {
        let cluster = &work.cluster;
        let (found, user, debugs, reads) = tokio::join!(
            hub.work(cluster, &work.name),
            hub.user(),
            may(hub, cluster, Access::Debug),
            may(hub, cluster, Access::Read),
        );
        found?;
        let access = match (debugs?, reads?) {
            (true, _) => Access::Debug,
            (_, true) => Access::Read,
            _ => bail!(
                "you have no access to {cluster}; it takes the role pennant-reader or pennant-debugger, \
                 bound in the namespace {cluster} of the hub, beside a ClusterRoleBinding of pennant-viewer"
            ),
        };
        Ok(Self {
            hub: hub.clone(),
            cluster: cluster.clone(),
            spec: SessionSpec {
                work: work.name.clone(),
                user: user.context("the hub's API server does not say who you are")?,
                access,
                reason: reason.map(|text| clip(text, 400)),
                ..SessionSpec::default()
            },
            until,
            open: Mutex::default(),
        })
    }

    /// Returns the open session. Opening a new one checks the person's rights again.
    pub async fn current(&self) -> Result<(Connector, SessionStatus)> {
        let mut open = self.open.lock().await;
        let left = self.until.duration_since(Timestamp::now());
        ensure!(left.is_positive(), "the session's time is over");
        let is_live = |it: &OpenSession| !it.keeper.is_finished() && it.connector.is_open();
        let session = match open.take().filter(is_live) {
            Some(session) => session,
            None => Box::pin(self.open_session(left.as_secs() + 1)).await?,
        };
        let session = open.insert(session);
        Ok((session.connector.clone(), session.status.clone()))
    }

    async fn open_session(&self, seconds: i64) -> Result<OpenSession> {
        let spec = SessionSpec {
            seconds: seconds.min(LONGEST.as_secs()),
            ..self.spec.clone()
        };
        let created = Session::create(&self.hub.api, &self.cluster, spec).await;
        let session = created.map_err(|error| self.explain(error))?;
        let connecting = async {
            let status = self.await_agent(&session).await?;
            let pipe = session.connect(&status).await;
            anyhow::Ok((pipe.map_err(|error| self.explain(error))?, status))
        };
        let (pipe, status) = tokio::select! {
            connected = connecting => connected?,
            error = session.keep_renewed() => return Err(self.hub.explain(error)),
        };
        Ok(OpenSession {
            connector: pipe.connector.clone(),
            status,
            keeper: AbortOnDropHandle::new(tokio::spawn(keep(session, pipe, self.until))),
        })
    }

    async fn await_agent(&self, session: &Session) -> Result<SessionStatus> {
        let (target, started) = (Target::Cluster(self.cluster.clone()), Instant::now());
        let (mut interval, mut online) = (FIRST_POLL, started);
        while started.elapsed() < OPENING_TIME {
            tokio::time::sleep(interval).await;
            interval = SLOWEST_POLL.min(interval * 5 / 4);
            if let Some(status) = session
                .status()
                .await
                .map_err(|error| self.explain(error))?
            {
                return Ok(status);
            }
            if interval < SLOWEST_POLL || !target.is_offline(&self.hub, Some(&self.spec.work)).await
            {
                online = Instant::now();
            }
            ensure!(
                online.elapsed() < OFFLINE_GRACE,
                "{}",
                target.offline_message(&self.hub)
            );
        }
        bail!("nothing has taken the session up; is the hub running?")
    }

    fn explain(&self, error: Error) -> anyhow::Error {
        match error {
            Error::Api(error) if error.is_unserved() => {
                anyhow!("the hub is older than this program; upgrade it")
            }
            Error::Api(error) => self.hub.explain(error),
            Error::Ended(why) => anyhow!("{}: {why}", self.cluster),
            other => other.into(),
        }
    }
}

async fn may(hub: &ClusterClient, cluster: &str, access: Access) -> Result<bool> {
    let review = json!({"spec": {"resourceAttributes": {
        "verb": access, "group": "pennant.dev", "resource": "debugsessions", "namespace": cluster,
    }}});
    let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
    let answer: Value = hub.send(Request::create(path, &review)).await?;
    Ok(answer["status"]["allowed"] == true)
}

async fn keep(session: Session, pipe: Pipe, until: Timestamp) {
    let note = tokio::select! {
        error = session.keep_renewed() => format!("The hub has ended your access: {error}"),
        () = pipe.closed() => "The tunnel has closed. The next request opens it again.".to_owned(),
    };
    // The hub counts whole seconds, so it may end the session a moment before this clock does.
    if until.duration_since(Timestamp::now()).as_secs() > 2 {
        output::interject(&printable(&note));
    }
}
