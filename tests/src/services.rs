//! Whole products that others wrote, each on a port of loopback, and with whatever would call home turned off.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::cluster::{free_port, succeed};

pub const USER: &str = "collector";
pub const PASSWORD: &str = "a-password-for-tests";

pub struct Service {
    /// With no trailing slash.
    pub url: String,
    port: u16,
    child: Option<Child>,
    directory: TempDir,
}

impl Service {
    fn new() -> Self {
        let port = free_port();
        Self { url: format!("http://127.0.0.1:{port}"), port, child: None, directory: tempfile::tempdir().unwrap() }
    }

    fn path(&self, name: &str) -> String {
        self.directory.path().join(name).display().to_string()
    }

    /// Gives the file's path.
    fn write(&self, name: &str, contents: impl ToString) -> String {
        std::fs::write(self.path(name), contents.to_string()).unwrap();
        self.path(name)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs([("PATH", std::env::var("PATH").unwrap()), ("HOME", self.path(""))]);
        command.current_dir(&self.directory);
        command
    }

    fn started(mut self, command: &mut Command, ready_path: &str) -> Self {
        let log = File::create(self.path("log")).unwrap();
        self.child = Some(command.process_group(0).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
        crate::eventually("the service answers", || {
            let has_ended = self.child.as_mut().unwrap().try_wait().unwrap().is_some();
            assert!(!has_ended, "{}", std::fs::read_to_string(self.path("log")).unwrap());
            std::thread::sleep(std::time::Duration::from_millis(100));
            self.command("curl").args(["-sf", &format!("{}{ready_path}", self.url)]).output().unwrap().status.success()
        });
        self
    }

    #[track_caller]
    pub fn ask(&self, method: &str, path: &str, body: Value) -> Value {
        let mut curl = self.command("curl");
        curl.args(["-s", "--fail-with-body", "-u", &format!("{USER}:{PASSWORD}"), "-X", method]);
        curl.args(["--json", &body.to_string()].iter().filter(|_| !body.is_null()));
        serde_json::from_str(&succeed(curl.arg(format!("{}{path}", self.url)))).unwrap_or_default()
    }

    pub fn couchdb() -> Self {
        let service = Self::new();
        let (data, port) = (service.path("data"), service.port);
        let settings = format!(
            "[couchdb]\nsingle_node = true\ndatabase_dir = {data}\nview_index_dir = {data}\n\
             [chttpd]\nport = {port}\nbind_address = 127.0.0.1\n[admins]\n{USER} = {PASSWORD}\n"
        );
        let mut couchdb = service.command("couchdb");
        couchdb.env("COUCHDB_INI_FILES", format!("etc/default.ini {}", service.write("local.ini", settings)));
        // With no node name, Erlang starts no port mapper.
        couchdb.env("COUCHDB_ARGS_FILE", service.write("vm.args", "+Bd -noinput"));
        service.started(&mut couchdb, "/_up")
    }

    pub fn gitea() -> Self {
        let service = Self::new();
        let settings = format!(
            "I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true\n[security]\nINSTALL_LOCK = true\nPASSWORD_HASH_ALGO = pbkdf2_v1\n\
             [server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {}\nROOT_URL = {}\nOFFLINE_MODE = true\nDISABLE_SSH = true\n\
             [database]\nDB_TYPE = sqlite3\n[cron.update_checker]\nENABLED = false\n",
            service.port, service.url
        );
        let place =
            ["--work-path", &service.path(""), "--config", &service.write("app.ini", settings)].map(String::from);
        succeed(service.command("gitea").args(&place).arg("migrate"));
        let user =
            ["--username", USER, "--password", PASSWORD, "--email", "c@example.org", "--must-change-password=false"];
        succeed(service.command("gitea").args(&place).args(["admin", "user", "create"]).args(user));
        let mut gitea = service.command("gitea");
        service.started(gitea.args(&place).arg("web"), "/api/v1/version")
    }

    /// With one collection, `places`, of that many points.
    pub fn pygeoapi(count: usize) -> Self {
        let service = Self::new();
        let point = |id: usize| {
            let geometry = json!({"type": "Point", "coordinates": [id % 90, 1]});
            json!({"type": "Feature", "id": id, "geometry": geometry, "properties": {"name": format!("place {id}")}})
        };
        let data = json!({"type": "FeatureCollection", "features": Value::from_iter((1..=count).map(point))});
        let provider =
            json!({"type": "feature", "name": "GeoJSON", "id_field": "id", "data": service.write("places.json", data)});
        let about = json!({"name": "t", "title": "t", "description": "t", "keywords": [], "url": service.url});
        let settings = json!({
            "server": {"url": service.url, "bind": {"host": "127.0.0.1", "port": service.port}, "languages": ["en"],
                "encoding": "utf-8", "mimetype": "application/json", "map": {"url": "", "attribution": ""}},
            "logging": {"level": "ERROR"},
            "metadata": {"identification": about, "license": about, "provider": about, "contact": about},
            "resources": {"places": {"type": "collection", "title": "t", "description": "t", "keywords": [],
                "extents": {"spatial": {"bbox": [-180, -90, 180, 90]}}, "providers": [provider]}},
        });
        let mut pygeoapi = service.command("pygeoapi");
        pygeoapi.env("PYGEOAPI_CONFIG", service.write("config.yml", settings));
        pygeoapi.env("PYGEOAPI_OPENAPI", service.write("openapi.yml", "{}"));
        service.started(pygeoapi.arg("serve"), "/collections/places/items?f=json")
    }

    /// With one private object.
    pub fn minio(bucket: &str, name: &str, contents: &str) -> Self {
        let service = Self::new();
        let mut minio = service.command("minio");
        minio.envs([
            ("MINIO_ROOT_USER", USER),
            ("MINIO_ROOT_PASSWORD", PASSWORD),
            ("MINIO_UPDATE", "off"),
            ("MINIO_BROWSER", "off"),
        ]);
        minio.args(["server", "--address", &service.url["http://".len()..], &service.path("data")]);
        let service = service.started(&mut minio, "/minio/health/cluster");
        let aws =
            |arguments: &[&str]| succeed(service.command("aws").envs(service.s3_settings()).arg("s3").args(arguments));
        aws(&["mb", &format!("s3://{bucket}")]);
        aws(&["cp", &service.write("object", contents), &format!("s3://{bucket}/{name}")]);
        service
    }

    /// The environment that leads `aws` here, and nowhere else.
    pub fn s3_settings(&self) -> Vec<(String, String)> {
        let settings = [
            ("ENDPOINT_URL", &*self.url),
            ("ACCESS_KEY_ID", USER),
            ("SECRET_ACCESS_KEY", PASSWORD),
            ("DEFAULT_REGION", "us-east-1"),
            ("EC2_METADATA_DISABLED", "true"),
        ];
        settings.map(|(name, value)| (format!("AWS_{name}"), value.into())).into()
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            let _ = Command::new("sh").args(["-c", &format!("kill -KILL -{}", child.id())]).status();
            let _ = child.wait();
        }
    }
}
