//! The open queries of one stream. Each sends one part, and waits until the hub asks for more.

use std::{collections::HashMap, sync::Arc};

use futures::StreamExt;
use pennant_proto::v1::{self, answer::Part};
use pennant_runtime::request::{self, Answer, Query};
use tokio::sync::{Notify, mpsc};
use tokio_util::task::AbortOnDropHandle;

const MAX_OPEN: usize = 32;

/// Answers a query about the named work.
pub type Answerer = Arc<dyn Fn(String, Query) -> Answer + Send + Sync>;

pub struct Queries {
    answerer: Answerer,
    open: HashMap<u64, (Arc<Notify>, AbortOnDropHandle<()>)>,
    sender: mpsc::Sender<v1::Answer>,
    /// The answer parts that wait to be sent to the hub.
    pub answers: mpsc::Receiver<v1::Answer>,
}

impl Queries {
    pub fn new(answerer: Answerer) -> Self {
        let (sender, answers) = mpsc::channel(2 * MAX_OPEN);
        Self {
            answerer,
            open: HashMap::new(),
            sender,
            answers,
        }
    }

    pub fn open(&mut self, v1::Query { id, work, question }: v1::Query) {
        self.open.retain(|_, (_, task)| !task.is_finished());
        if self.open.len() >= MAX_OPEN {
            let part = Some(Part::Error(format!(
                "the agent has {MAX_OPEN} requests open already; try again later"
            )));
            return drop(self.sender.try_send(v1::Answer { id, part }));
        }
        let mut answer = match serde_json::from_slice(&question) {
            Ok(question) => (self.answerer)(work, question),
            Err(_) => request::refusal(format!(
                "agent {} does not know this question; upgrade it",
                pennant_api::VERSION
            )),
        };
        let (sender, more) = (self.sender.clone(), Arc::new(Notify::new()));
        let asked = more.clone();
        let task = tokio::spawn(async move {
            loop {
                let part = match answer.next().await {
                    Some(Ok(data)) => Part::Data(data),
                    Some(Err(error)) => Part::Error(error),
                    None => Part::Done(v1::Done {}),
                };
                let last = !matches!(part, Part::Data(_));
                let part = Some(part);
                if sender.send(v1::Answer { id, part }).await.is_err() || last {
                    return;
                }
                asked.notified().await;
            }
        });
        self.open.insert(id, (more, AbortOnDropHandle::new(task)));
    }

    pub fn more(&self, id: u64) {
        self.open.get(&id).inspect(|(more, _)| more.notify_one());
    }

    pub fn cancel(&mut self, id: u64) {
        self.open.remove(&id);
    }
}
