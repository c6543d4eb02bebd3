//! Builds what one page shows. `assets/types.d.ts` describes the same JSON for the page.

mod lists;
mod matrix;
mod work;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use axum::{
    Json,
    extract::{Query, State},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{on_demand::Answer, state::Dashboard};
use crate::ops::fleet::{
    assessment::Assessment, failures, rows::WorkState, search::Search, timeline,
};

const PAGE_ROWS: usize = 100;
const TIMELINE_AGE: Duration = Duration::from_secs(3);

/// The page's address. A filter that is not set is empty.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Params {
    view: String,
    q: String,
    page: String,
    state: String,
    addon: String,
    cause: String,
    group: String,
    cluster: String,
    /// Changes when the user asks for the diff again.
    again: String,
}

#[derive(Serialize)]
struct Page<T> {
    items: Vec<T>,
    /// The index of the first item among all.
    first: usize,
    total: usize,
    size: usize,
}

impl<T> Page<T> {
    fn of(all: Vec<T>, params: &Params) -> Self {
        let last = all.len().saturating_sub(1) / PAGE_ROWS;
        let first = params.page.parse().unwrap_or(0).min(last) * PAGE_ROWS;
        Self {
            first,
            total: all.len(),
            size: PAGE_ROWS,
            items: all.into_iter().skip(first).take(PAGE_ROWS).collect(),
        }
    }

    fn map<U>(self, convert: impl FnMut(T) -> U) -> Page<U> {
        Page {
            items: self.items.into_iter().map(convert).collect(),
            first: self.first,
            total: self.total,
            size: self.size,
        }
    }
}

/// Counts the works in each state, most urgent first.
fn tally<'a>(works: impl IntoIterator<Item = &'a Assessment>) -> Vec<(WorkState, usize)> {
    let mut counts = BTreeMap::new();
    for work in works {
        *counts.entry(work.state).or_default() += 1;
        // A failure comes before a pause, and the filter for pauses must still find it.
        if work.paused && work.state.is_failure() {
            *counts.entry(WorkState::Paused).or_default() += 1;
        }
    }
    counts.into_iter().collect()
}

fn read_timeline(dashboard: &Dashboard) -> Option<Arc<Answer<Vec<timeline::Entry>>>> {
    let hub = dashboard.hub.clone();
    let fetch = async move { timeline::read(&hub).await };
    (dashboard.timeline).get("", String::new(), TIMELINE_AGE, fetch)
}

pub async fn respond(
    State(dashboard): State<Arc<Dashboard>>,
    Query(params): Query<Params>,
) -> Json<Value> {
    let snapshot = dashboard.snapshot.borrow().clone();
    let (fleet, sessions) = (&snapshot.fleet, dashboard.sessions.borrow().clone());
    let search = Search::parse(&params.q);
    let body = match params.view.as_str() {
        "rollouts" => lists::rollouts(&snapshot, &search),
        "pauses" => lists::pauses(fleet, &sessions, &search, &params),
        "agents" => lists::agents(fleet, &search, &params),
        "timeline" => lists::timeline(
            fleet,
            read_timeline(&dashboard).as_deref(),
            &search,
            &params,
        ),
        "work" => work::view(&dashboard, &snapshot, &sessions, &search, &params),
        _ => json!(matrix::view(&snapshot, &search, &params)),
    };
    Json(json!({
        "server": dashboard.hub.api.url(),
        "hub": fleet.hub,
        "notice": fleet.hub.notice(),
        "failures": snapshot.works.iter().filter(|it| it.state.is_failure()).count()
            + fleet.addons.values().filter_map(|it| failures::of_addon(it)).count(),
        "pauses": fleet.manual_changes().iter().filter(|it| it.is_pause()).count(),
        "body": body,
    }))
}
