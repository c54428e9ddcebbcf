//! The streams that an Airbyte source has, and the catalog that asks for a job's.

use config::job::Job;
use secrets::excerpt;
use serde_json::{Value, json};

/// A stream goes by its name, or by its namespace and its name with a point between them.
pub fn is_called(wanted: &str, namespace: Option<&str>, name: &str) -> bool {
    wanted == name || namespace.and_then(|it| wanted.strip_prefix(it)?.strip_prefix('.')) == Some(name)
}

pub struct Catalog {
    /// For `--catalog`.
    pub configured: Value,
    /// For each of the job's tables.
    pub schemas: Vec<Value>,
}

impl Catalog {
    /// `said` is the output of `discover`.
    pub fn of(job: &Job, said: &str) -> Result<Self, String> {
        let messages = Vec::from_iter(said.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()));
        let Some(streams) = messages.iter().find_map(|message| message["catalog"]["streams"].as_array()) else {
            let error = messages.iter().find_map(|message| message["trace"]["error"]["message"].as_str());
            return Err(format!("its discover gave no catalog: {}", excerpt(error.unwrap_or(said), 500)));
        };
        let (mut chosen, mut schemas) = (Vec::new(), Vec::new());
        for wanted in job.streams() {
            let name = |stream: &Value| stream["name"].as_str().unwrap_or_default().to_owned();
            let [stream] =
                Vec::from_iter(streams.iter().filter(|it| is_called(wanted, it["namespace"].as_str(), &name(it))))[..]
            else {
                let whole_name =
                    |it: &Value| it["namespace"].as_str().map_or(name(it), |space| format!("{space}.{}", name(it)));
                let all = Vec::from_iter(streams.iter().map(whole_name)).join(", ");
                return Err(format!(
                    "stream \"{wanted}\" must be one of its streams, which are: {}",
                    excerpt(&all, 1000)
                ));
            };
            let parts = stream["source_defined_primary_key"].as_array().into_iter().flatten();
            let key = Vec::from_iter(parts.map(|path| if path[1].is_null() { &path[0] } else { &Value::Null }));
            schemas.push(json!({"properties": stream["json_schema"]["properties"], "key": key}));
            let goes_on =
                stream["supported_sync_modes"].as_array().is_some_and(|modes| modes.contains(&"incremental".into()));
            let mut asked = json!({
                "stream": stream, "sync_mode": if goes_on && job.has_since() { "incremental" } else { "full_refresh" },
                "destination_sync_mode": "append", "cursor_field": stream["default_cursor_field"],
                "primary_key": stream["source_defined_primary_key"],
            });
            asked.as_object_mut().expect("an object").retain(|_, value| !value.is_null());
            if !chosen.contains(&asked) {
                chosen.push(asked);
            }
        }
        Ok(Self { configured: json!({"streams": chosen}), schemas })
    }
}
