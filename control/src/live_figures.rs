//! Each function's live figures, summed from what the executor and the routers report, and served
//! at `/v2/top`.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use axum::extract::{Query, State};
use axum::routing::get;
use axum::{Json, Router};
use fissile_executor::{Name, Status};
use fissile_protocol::feed::Load;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// The figures of all functions. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct LiveFigures(Arc<Mutex<FigureTables>>);

#[derive(Default)]
struct FigureTables {
    /// Here `running` and `held` stay 0. A read adds them up from `in_flight_by_router`.
    functions: BTreeMap<Name, FunctionFigures>,
    /// By the id of a router's connection, for the functions that have any requests there.
    in_flight_by_router: HashMap<u64, HashMap<Name, InFlight>>,
    last_connection_id: u64,
}

struct InFlight {
    running: u64,
    held: u64,
}

/// The counts run from when this daemon began to lead.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct FunctionFigures {
    instances: u32,
    running: u64,
    held: u64,
    cold_starts: u64,
    requests: u64,
    errors: u64,
    busy_micros: u64,
}

/// One router's part in the figures. Its running and held requests go when this is dropped.
pub(crate) struct RouterFigures {
    figures: LiveFigures,
    connection_id: u64,
}

impl LiveFigures {
    pub(crate) fn record_status(&self, status: &Status) {
        let functions = &mut self.0.lock().functions;
        match status {
            Status::Function(name, state) | Status::Instances(name, state) => {
                functions.entry(name.clone()).or_default().instances = state.instances;
            }
            Status::ColdStart(name) => {
                if let Some(figures) = functions.get_mut(name) {
                    figures.cold_starts += 1;
                }
            }
            Status::Removed(name) => {
                functions.remove(name);
            }
            Status::Revision(_) | Status::Alias(..) | Status::Environment(..) => {}
        }
    }

    pub(crate) fn add_router(&self) -> RouterFigures {
        let mut tables = self.0.lock();
        tables.last_connection_id += 1;
        RouterFigures { figures: self.clone(), connection_id: tables.last_connection_id }
    }

    fn read(&self, namespace: Option<&str>) -> BTreeMap<Name, FunctionFigures> {
        let tables = self.0.lock();
        let mut functions = tables.functions.clone();
        if let Some(namespace) = namespace {
            functions.retain(|name, _| *name.namespace == *namespace);
        }

        for (name, in_flight) in tables.in_flight_by_router.values().flatten() {
            if let Some(figures) = functions.get_mut(name) {
                figures.running += in_flight.running;
                figures.held += in_flight.held;
            }
        }
        functions
    }
}

impl RouterFigures {
    pub(crate) fn record_loads(&mut self, loads: &[Load]) {
        let mut tables = self.figures.0.lock();
        for load in loads {
            let Some(name) = load.function.as_ref().map(Name::from) else { continue };
            let mut running = 0;
            let mut completed = 0;
            for endpoint in &load.endpoints {
                running += u64::from(endpoint.running) + u64::from(endpoint.tunnels);
                completed += u64::from(endpoint.completed);
            }

            // Only the executor adds a function, so that a late report can't bring a deleted one back.
            if let Some(figures) = tables.functions.get_mut(&name) {
                figures.requests = figures.requests.wrapping_add(completed);
                figures.errors = figures.errors.wrapping_add(load.errors);
                figures.busy_micros = figures.busy_micros.wrapping_add(load.busy_micros);
            }

            let held = u64::from(load.held);
            let in_flight = tables.in_flight_by_router.entry(self.connection_id).or_default();
            if running == 0 && held == 0 {
                in_flight.remove(&name);
            } else {
                in_flight.insert(name, InFlight { running, held });
            }
        }
    }
}

impl Drop for RouterFigures {
    fn drop(&mut self) {
        self.figures.0.lock().in_flight_by_router.remove(&self.connection_id);
    }
}

#[derive(Deserialize)]
struct TopQuery {
    namespace: Option<String>,
}

#[derive(Serialize)]
struct TopRow {
    #[serde(flatten)]
    figures: FunctionFigures,
    namespace: Arc<str>,
    name: Arc<str>,
}

pub(crate) fn routes(figures: LiveFigures) -> Router {
    Router::new().route("/v2/top", get(top)).with_state(figures)
}

async fn top(State(figures): State<LiveFigures>, Query(query): Query<TopQuery>) -> Json<Vec<TopRow>> {
    let functions = figures.read(query.namespace.as_deref());
    let rows =
        functions.into_iter().map(|(Name { namespace, name }, figures)| TopRow { figures, namespace, name });
    Json(rows.collect())
}

#[cfg(test)]
mod tests {
    use fissile_protocol::feed::EndpointLoad;

    use super::*;

    #[test]
    fn requests_in_flight_add_up_over_routers_and_leave_with_them_while_counts_stay() {
        let figures = LiveFigures::default();
        let name = Name::new("default", "f");
        figures.0.lock().functions.insert(name.clone(), FunctionFigures::default());
        let load = |running, held| Load {
            function: Some((&name).into()),
            held,
            endpoints: vec![EndpointLoad { running, completed: 10, ..Default::default() }],
            ..Default::default()
        };
        let read =
            || figures.read(Some("default")).get(&name).map(|row| (row.running, row.held, row.requests));

        let mut first = figures.add_router();
        let mut second = figures.add_router();
        first.record_loads(&[load(9, 9)]);
        first.record_loads(&[load(1, 2)]);
        second.record_loads(&[load(3, 4)]);
        assert_eq!(read(), Some((4, 6, 30)));

        drop(second);
        assert_eq!(read(), Some((1, 2, 30)));
        assert!(figures.read(Some("other")).is_empty());

        figures.record_status(&Status::Removed(name.clone()));
        assert_eq!(read(), None);
    }
}
