//! Streams the logs of a work's pods. A slow reader slows the reading down; nothing piles up.

use std::{collections::HashSet, pin::pin, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{AsyncBufReadExt, AsyncReadExt, StreamExt};
use k8s_openapi::api::core::v1::ContainerStatus;
use pennant_runtime::{
    client::Request,
    paths::escape,
    request::{Answer, CHUNK_BYTES, LogEntry, LogOptions},
};
use tokio::{sync::mpsc, task::JoinSet};
use tokio_stream::wrappers::ReceiverStream;

use super::pods::{self, Pod, PodFinder};
use crate::reconcile::context::Context;

/// The most containers that one request follows at once.
const MAX_FOLLOWED: usize = 50;
/// A longer line is split. As JSON it can grow sixfold, and must fit in a chunk.
const LINE_BYTES: u64 = 16 << 10;
const QUEUED_LINES: usize = 256;
/// How often to look for new pods and restarted containers.
const RESCAN: Duration = Duration::from_secs(3);

type Lines = mpsc::Sender<Result<Vec<u8>, String>>;

pub fn stream(ctx: Arc<Context>, work: String, options: LogOptions) -> Answer {
    let (lines, receiver) = mpsc::channel(QUEUED_LINES);
    let reading = async move {
        if let Err(error) = read_all(ctx, &work, options, &lines).await {
            drop(lines.send(Err(error)).await);
        }
    };
    let chunks = ReceiverStream::new(receiver)
        .ready_chunks(QUEUED_LINES)
        .flat_map(|lines| futures::stream::iter(pack(lines)));
    // The reading is part of the stream, so that it ends when the stream is dropped.
    let driver = futures::stream::once(reading).filter_map(|()| std::future::ready(None));
    futures::stream::select(chunks, driver).boxed()
}

fn pack(lines: Vec<Result<Vec<u8>, String>>) -> Vec<Result<Bytes, String>> {
    let mut chunks: Vec<Result<Vec<u8>, String>> = Vec::new();
    for line in lines {
        match (chunks.last_mut(), line) {
            (Some(Ok(chunk)), Ok(line)) if chunk.len() + line.len() <= CHUNK_BYTES => {
                chunk.extend(line)
            }
            (_, line) => chunks.push(line),
        }
    }
    chunks
        .into_iter()
        .map(|chunk| chunk.map(Bytes::from))
        .collect()
}

async fn send(lines: &Lines, entry: LogEntry) {
    let line = format!("{}\n", serde_json::json!(entry));
    drop(lines.send(Ok(line.into_bytes())).await);
}

/// One run of one container.
struct ContainerLog {
    /// `pod/container`.
    source: String,
    call: Request,
}

async fn read_all(
    ctx: Arc<Context>,
    work: &str,
    mut options: LogOptions,
    lines: &Lines,
) -> Result<(), String> {
    let executor = super::view(&ctx, work, &Default::default())
        .await?
        .executor();
    let (finder, mut known, mut followed) = (PodFinder::default(), HashSet::new(), JoinSet::new());
    let mut first = true;
    loop {
        let pods = finder.find(&ctx, work).await?;
        let mut present = HashSet::new();
        for (pod, container) in pods.iter().flat_map(|(_, pod)| containers(pod, &options)) {
            let id = (
                pod.metadata.uid.clone(),
                container.name.clone(),
                container.restart_count,
            );
            present.insert(id.clone());
            if known.contains(&id) {
                continue;
            }
            let mut run = run(pod, container, &options);
            run.call = run.call.impersonate(executor.as_deref());
            while followed.try_join_next().is_some() {}
            if !options.follow {
                read(ctx.clone(), run, lines.clone()).await?;
            } else if followed.len() < MAX_FOLLOWED {
                let (reading, lines) = (read(ctx.clone(), run, lines.clone()), lines.clone());
                followed.spawn(async move {
                    if let Err(error) = reading.await {
                        drop(lines.send(Err(error)).await);
                    }
                });
            } else {
                let note = format!(
                    "{} is left out: at most {MAX_FOLLOWED} containers are followed",
                    run.source
                );
                send(lines, LogEntry::Note(note)).await;
            }
        }
        if first && present.is_empty() {
            let why = match (pods.len(), &options.container, options.previous) {
                (0, ..) => format!("{work} has no pods"),
                (_, _, true) => "no such container has restarted".to_owned(),
                (_, Some(name), _) => format!("no container named {name} has started"),
                _ => "no container has started; `pennant why` says why".to_owned(),
            };
            if !options.follow {
                return Err(why);
            }
            send(lines, LogEntry::Note(format!("waiting: {why}"))).await;
        }
        if !options.follow {
            return Ok(());
        }
        // Containers that start from now on are read from their first line.
        (known, first, options.tail) = (present, false, None);
        tokio::time::sleep(RESCAN).await;
    }
}

/// Returns the containers that have the log that `options` asks for.
fn containers<'a>(pod: &'a Pod, options: &LogOptions) -> Vec<(&'a Pod, &'a ContainerStatus)> {
    let all = pods::containers(&pod.status);
    let has_log = |container: &&ContainerStatus| {
        let (last, state) = (container.last_state.as_ref(), container.state.as_ref());
        let ran_before = last.is_some_and(|it| it.terminated.is_some());
        let started = state.is_some_and(|it| it.running.is_some() || it.terminated.is_some());
        options.container.iter().all(|it| *it == container.name)
            && (ran_before || (started && !options.previous))
    };
    all.filter(has_log)
        .map(|container| (pod, container))
        .collect()
}

fn run(pod: &Pod, container: &ContainerStatus, options: &LogOptions) -> ContainerLog {
    let [namespace, name] = [&pod.metadata.namespace, &pod.metadata.name]
        .map(|text| text.as_deref().unwrap_or_default());
    let call = Request::get(format!(
        "/api/v1/namespaces/{}/pods/{}/log",
        escape(namespace),
        escape(name)
    ))
    .query("container", &container.name)
    .query("follow", &options.follow.to_string())
    .query("previous", &options.previous.to_string());
    ContainerLog {
        source: format!("{name}/{}", container.name),
        call: options.tail.iter().fold(call, |call, tail| {
            call.query("tailLines", &tail.to_string())
        }),
    }
}

/// Streams one container's log. Only a 403 is an error; any other failure becomes a note.
async fn read(
    ctx: Arc<Context>,
    ContainerLog { source, call }: ContainerLog,
    lines: Lines,
) -> Result<(), String> {
    let cause = match ctx.client.stream(call).await {
        Err(error) if error.code() == Some(403) => return Err(error.to_string()),
        Err(error) => error.to_string(),
        Ok(log) => {
            let mut log = pin!(log);
            loop {
                let mut line = Vec::new();
                match (&mut log)
                    .take(LINE_BYTES)
                    .read_until(b'\n', &mut line)
                    .await
                {
                    Ok(0) => return Ok(()),
                    Ok(_) => {}
                    Err(error) => break error.to_string(),
                }
                let text = String::from_utf8_lossy(&line)
                    .trim_end_matches(['\r', '\n'])
                    .to_owned();
                let source = source.clone();
                send(&lines, LogEntry::Line { source, text }).await;
            }
        }
    };
    let note = format!("{source}: {}", pennant_api::text::clip(&cause, 700));
    send(&lines, LogEntry::Note(note)).await;
    Ok(())
}
