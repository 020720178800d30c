//! Numbers for Prometheus and for autoscalers.

use std::sync::Arc;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tenfold_common::status::Demand;

use crate::error::Error;
use crate::service::Shared;

/// Label values come from fixed sets, never from users' names.
pub async fn metrics(State(shared): State<Arc<Shared>>) -> Result<impl IntoResponse, Error> {
    let status = shared.driver.status().await?;
    let mut registry = Registry::with_prefix("tenfold");
    let mut gauge = |name: &str, help: &str, label: &'static str, values: Vec<(String, usize)>| {
        let family = Family::<[(&str, String); 1], Gauge>::default();
        for (key, count) in values {
            family.get_or_create(&[(label, key)]).inc_by(count as i64);
        }
        registry.register(name, help, family);
    };
    let of_workers = |count: fn(&tenfold_common::status::WorkerStatus) -> usize| {
        let none = ["cpu", "cuda"].map(|device| (device.to_owned(), 0));
        status
            .workers
            .iter()
            .map(|worker| (worker.device.to_string(), count(worker)))
            .chain(none)
            .collect()
    };
    let Demand {
        any,
        cpu,
        cuda,
        wgpu,
        cpu_only,
        command,
    } = status.demand;
    let needs = [
        ("any", any),
        ("cpu", cpu),
        ("cuda", cuda),
        ("wgpu", wgpu),
        ("nbsvm", cpu_only),
        ("command", command),
    ];
    let tasks = status.studies.iter().flat_map(|study| {
        let ended = study.tasks;
        [
            ("queued", study.queued),
            ("running", study.running),
            ("trained", ended.trained),
            ("reused", ended.reused),
            ("failed", ended.failed),
        ]
    });
    gauge(
        "tasks",
        "Tasks of the running and the latest studies",
        "state",
        tasks.map(|(state, count)| (state.into(), count)).collect(),
    );
    gauge(
        "studies",
        "The running and the latest studies",
        "state",
        status
            .studies
            .iter()
            .map(|study| (study.state.to_string(), 1))
            .collect(),
    );
    gauge(
        "demand",
        "Queued and running tasks: networks by the device that they need, commands, and as nbsvm all others",
        "need",
        needs.map(|(need, count)| (need.to_owned(), count)).into(),
    );
    gauge("workers", "Workers", "device", of_workers(|_| 1));
    gauge(
        "slots",
        "Workers' slots",
        "device",
        of_workers(|worker| worker.slots as usize),
    );
    gauge(
        "attempts",
        "Attempts under way",
        "device",
        of_workers(|worker| worker.running.len()),
    );
    let failing: Gauge = Gauge::default();
    failing.set(status.storage_error.is_some().into());
    registry.register(
        "storage_failing",
        "1 while the state or the blobs cannot be written",
        failing,
    );
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)
        .map_err(|_| Error::Interrupted)?;
    Ok((
        [(
            header::CONTENT_TYPE,
            "application/openmetrics-text; version=1.0.0; charset=utf-8",
        )],
        text,
    ))
}

/// For each kind of device, the queued and running tasks that any worker with one could take. Those
/// of commands, and under `nbsvm` all others that need a CPU, also have keys of their own, for pools
/// with GPUs and pools that allow commands.
pub async fn demand(State(shared): State<Arc<Shared>>) -> Result<impl IntoResponse, Error> {
    let demand = shared
        .driver
        .call(|core, _, _| Ok(core.scheduler.demand()))
        .await?;
    let demand = serde_json::json!({
        "command": demand.command,
        "cpu": demand.cpu + demand.any + demand.cpu_only,
        "cuda": demand.cuda + demand.any,
        "nbsvm": demand.cpu_only,
        "wgpu": demand.wgpu + demand.any,
    });
    Ok((
        [(header::CONTENT_TYPE, "application/json")],
        tenfold_proto::convert::to_json(&demand),
    ))
}
