//! The same settings, given to psql and to the driver.

use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use intake_tests::cluster::{Cluster, free_port, succeed};
use intake_tests::database::Database;
use intake_tests::driver::Driver;
use intake_tests::sites::items;

use self::Expected::*;

enum Expected {
    /// Both arrive, and the session's description has these words.
    Both(&'static str),
    /// Neither arrives, and the driver says this.
    Neither(&'static str),
    /// The driver refuses, with this name.
    Refused(&'static str),
    /// Both arrive alike, and the driver warns that this does not apply to it.
    Overruled(&'static str),
    /// The driver arrives where psql may not, as the manual says.
    Ours(&'static str),
}

/// A connection string; variables; files in the home directory, as name=contents; and what comes of them. Unless they
/// say otherwise, the server is `A`, which has TLS. `B` has none, and `R` is a standby.
const TABLE: &[(&str, &str, &str, Expected)] = &[
    ("", "", "", Both("A postgres postgres tls")),
    ("port={B}", "", "", Both("B postgres postgres plain")),
    ("", "PGPORT={B}", "", Both("B ")),
    ("port={B} port={A}", "", "", Both("A ")),
    ("postgresql://127.0.0.1:1/other?port={B}", "", "", Both("B other")),
    ("postgresql://127.0.0.1:{B}/other?host={B.dir}", "", "", Both("B other postgres socket")),
    ("postgresql://{B.dir%}:{B}", "", "", Both("B postgres postgres socket")),
    ("postgresql://127.0.0.1/postgres?dbname=other", "PGPORT={B}", "", Both("B other")),
    ("postgres://secretive:p%40ss%20w%2Frd@127.0.0.1", "", "", Both("A postgres secretive")),
    (r"user = secretive password = 'p@ss w/rd'", "", "", Both("secretive")),
    ("user=secretive password=wrong", "", "", Neither("password authentication failed")),
    ("hostaddr=127.0.0.1", "PGHOST=", "", Both("A ")),
    ("", "PGHOST=;PGHOSTADDR=127.0.0.1", "", Both("A ")),
    ("host=127.0.0.1,127.0.0.1 port={closed},{B}", "", "", Both("B ")),
    ("host=127.0.0.1,127.0.0.1 port={silent},{B} connect_timeout=2", "", "", Both("B ")),
    ("", "PGHOST=127.0.0.1,127.0.0.1;PGPORT={silent},{B};PGCONNECT_TIMEOUT=2", "", Both("B ")),
    ("host=127.0.0.1,127.0.0.1 port={R},{B} target_session_attrs=primary", "", "", Both("B ")),
    ("host=127.0.0.1,127.0.0.1 port={R},{A}", "PGTARGETSESSIONATTRS=read-write", "", Both("A ")),
    ("", "PGTARGETSESSIONATTRS=standby", "", Neither("not in hot standby mode")),
    ("", "PGSERVICE=b", ".pg_service.conf=[b]\nport={B}\ndbname=other", Both("B other")),
    ("service=b dbname=postgres", "", ".pg_service.conf=[b]\nport={B}\ndbname=other", Both("B postgres")),
    ("service=b", "PGSERVICEFILE=list", "list=[b]\nport={B}\napplication_name=listed", Both("listed")),
    ("service=absent", "", "", Neither("absent")),
    ("user=secretive", "", ".pgpass=127.0.0.1:{A}:*:secretive:p@ss w/rd", Both("secretive")),
    ("user=secretive", "", ".pgpass=127.0.0.1:{B}:*:secretive:p@ss w/rd", Neither("no password")),
    ("user=secretive", "PGPASSFILE=words", "words=*:*:*:*:p@ss w/rd", Both("secretive")),
    ("", "PGUSER=secretive;PGPASSWORD=p@ss w/rd;PGCHANNELBINDING=require", "", Both("secretive tls")),
    ("", "PGCHANNELBINDING=require", "", Neither("channel binding")),
    ("user=never_tls", "", "", Both("never_tls plain")),
    ("user=only_tls sslmode=allow", "", "", Both("only_tls tls")),
    ("sslmode=allow", "", "", Both("plain")),
    ("", "PGSSLMODE=disable", "", Both("plain")),
    ("port={B}", "PGSSLMODE=require", "", Neither("does not support SSL")),
    ("port={B}", "PGREQUIRESSL=1", "", Neither("does not support SSL")),
    ("gssencmode=disable", "", "", Both("tls")),
    ("gssencmode=require", "", "", Refused("GSSAPI")),
    ("sslmode=verify-ca", "SSL_CERT_FILE={ca}", "", Neither("root certificate")),
    ("sslmode=verify-ca sslrootcert={ca}", "", "", Both("tls")),
    ("sslmode=verify-full", "PGSSLROOTCERT={ca}", "", Neither("mismatch")),
    ("sslmode=verify-full host=localhost hostaddr=127.0.0.1", "", ".postgresql/root.crt={ca.text}", Both("tls")),
    ("sslmode=require", "", ".postgresql/root.crt={stranger.text}", Neither("certificate verify failed")),
    ("sslmode=verify-ca sslrootcert={ca}", "PGSSLCRL={revoked}", "", Neither("certificate verify failed")),
    ("sslmode=verify-ca sslrootcert={ca} sslcrl=absent", "", "", Refused("sslcrl")),
    ("sslmode=verify-full host=localhost", "SSL_CERT_FILE={ca}", "", Ours("tls")),
    ("sslrootcert=system host=localhost", "SSL_CERT_FILE={ca}", "", Ours("tls")),
    ("sslrootcert=system sslmode=verify-full", "SSL_CERT_FILE={ca}", "", Neither("mismatch")),
    ("user=certified", "", "", Neither("certificate")),
    (
        "user=certified",
        "",
        ".postgresql/postgresql.crt={client.text};.postgresql/postgresql.key={key.text}",
        Both("certified"),
    ),
    ("ssl_max_protocol_version=TLSv1.2", "", "", Both("tls TLSv1.2")),
    ("host={A.dir} requirepeer=nobody", "", "", Refused("requirepeer")),
    ("options='-c work_mem=77MB'", "PGTZ=Asia/Seoul;PGAPPNAME=nightly", "", Both("77MB Asia/Seoul nightly")),
    ("", "PGOPTIONS=-c work_mem=78MB", "", Both("78MB")),
    ("keepalives=0 keepalives_idle=99 tcp_user_timeout=0 sslsni=0 krbsrvname=x", "", "", Both("A ")),
    ("client_encoding=EUC_KR", "", "", Refused("client_encoding")),
    ("", "PGCLIENTENCODING=EUC_KR", "", Overruled("PGCLIENTENCODING")),
    ("replication=database", "", "", Refused("replication")),
    ("sslmod=require", "", "", Neither("\"sslmod\"")),
    ("postgres://127.0.0.1?pgbouncer=true", "", "", Neither("\"pgbouncer\"")),
    ("sslmode=verify", "", "", Neither("sslmode")),
    (
        "user=certified sslmode=require sslcert=crt sslkey=key sslpassword=words",
        "",
        "crt={client.text};key={locked.text}",
        Both("certified"),
    ),
    ("port=five", "", "", Neither("\"port\"")),
    ("", "PGREQUIREAUTH=scram-sha-256", "", Refused("PGREQUIREAUTH")),
    ("require_auth=none", "", "", Refused("require_auth")),
    ("load_balance_hosts=random host=127.0.0.1,127.0.0.1 port={closed},{B}", "", "", Ours("B ")),
    ("postgresql://127.0.0.1:{closed},127.0.0.1:{B}/other", "", "", Both("B other")),
    ("postgresql://127.0.0.1?ssl=true", "PGPORT={B}", "", Neither("does not support SSL")),
    ("host=127.0.0.1,127.0.0.1 port={B},{A} target_session_attrs=prefer-standby", "", "", Both("B ")),
    ("port={B} target_session_attrs=read-only", "", "", Neither("not read-only")),
    ("host=127.0.0.1,127.0.0.1 port={A},{B} user=secretive password=wrong", "", "", Neither("password")),
    ("host=127.0.0.1,127.0.0.1,127.0.0.1 port={A},{B}", "", "", Neither("\"port\"")),
    ("dbname=''", "PGDATABASE=other;PGPORT={B}", "", Both("B postgres")),
    ("service=b", "PGSYSCONFDIR=.", "pg_service.conf=# all\n[a]\nport=1\n[b]\n port={B}\nport=2", Both("B ")),
    ("service=b", "", ".pg_service.conf=[b]\nport = {B}", Neither("line 2")),
    (
        "user=secretive host=127.0.0.1,localhost port={closed},{A}",
        "",
        ".pgpass=localhost:*:*:*:p@ss w/rd",
        Both("secretive"),
    ),
    ("user=secretive sslmode=disable channel_binding=require", "PGPASSWORD=p@ss w/rd", "", Neither("channel binding")),
    ("host={A.dir} sslmode=verify-full", "", "", Both("socket")),
    ("", "", ".postgresql/root.crt={stranger.text}", Both("plain")),
    (
        "sslmode=verify-ca sslrootcert=root",
        "SSL_CERT_FILE={ca}",
        "root={stranger.text}",
        Neither("certificate verify failed"),
    ),
    ("sslmode=verify-ca", "", ".postgresql/root.crt={ca.text};.postgresql/root.crl={revoked.text}", Neither("revoked")),
    ("sslmode=verify-ca sslrootcert={ca} sslcrldir={lists}", "", "", Neither("revoked")),
    ("sslmode=require ssl_min_protocol_version=TLSv1.3 ssl_max_protocol_version=TLSv1.2", "", "", Neither("protocol")),
    ("user=certified sslcert=crt sslkey=key", "", "crt={client.text};key={stranger.key}", Neither("sslkey")),
    ("", "PGDATESTYLE=German;PGTZ=America/Lima", "", Both("America/Lima")),
    ("", "PGTZ=Mars/Olympus", "", Neither("Mars/Olympus")),
    ("host=@abstract", "", "", Refused("abstract")),
];

/// Each new row says how its session came.
fn schema(server: &str) -> String {
    format!(
        "CREATE EXTENSION pg_intake;
         CREATE FUNCTION arrival() RETURNS text LANGUAGE sql RETURN (
             SELECT concat_ws(' ', '{server}', current_database(), session_user,
                 CASE WHEN inet_client_addr() IS NULL THEN 'socket' WHEN ssl THEN 'tls ' || version ELSE 'plain' END,
                 current_setting('work_mem'), current_setting('TimeZone'),
                 nullif(nullif(current_setting('application_name'), 'psql'), 'pg-intake'))
             FROM pg_stat_ssl WHERE pid = pg_backend_pid());
         CREATE TABLE t (id int PRIMARY KEY, v text, arrival text DEFAULT arrival())"
    )
}

/// An authority, the certificates that it gave the server and a client, a list that revokes the server's, and a stranger.
fn make_certificates(directory: &std::path::Path) {
    let script = "set -e; new='-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes'
        for name in ca stranger; do openssl req -x509 $new -keyout $name.key -out $name.crt -subj /CN=$name; done
        for name in localhost certified 127.0.0.1; do
            openssl req $new -keyout $name.key -subj /CN=$name | openssl x509 -req -CA ca.crt -CAkey ca.key -out $name.crt
        done
        openssl pkey -in certified.key -aes256 -passout pass:words -out locked.key
        printf '[ca]\\ndefault_ca=own\\n[own]\\ndatabase=index\\ndefault_md=sha256\\ndefault_crl_days=9\\n' >conf; touch index
        openssl ca -config conf -cert ca.crt -keyfile ca.key -revoke localhost.crt
        openssl ca -config conf -cert ca.crt -keyfile ca.key -gencrl -out revoked.crl
        mkdir lists; cp revoked.crl lists/$(openssl crl -hash -noout -in revoked.crl).r0";
    succeed(Command::new("sh").args(["-c", script]).current_dir(directory));
}

#[test]
fn psql_and_the_driver_reach_the_same_server_with_the_same_checks() {
    let (certificates, site) = (tempfile::tempdir().unwrap(), items::site(1));
    make_certificates(certificates.path());
    let path = |name: &str| certificates.path().join(name).display().to_string();
    let text = |name: &str| std::fs::read_to_string(path(name)).unwrap();
    let a = Cluster::create(std::path::Path::new(""), &[]);
    for (name, file) in [("server.crt", "localhost.crt"), ("server.key", "localhost.key"), ("ca.crt", "ca.crt")] {
        a.write(&format!("data/{name}"), text(file).as_bytes());
    }
    a.configure("ssl = on\nssl_ca_file = 'ca.crt'");
    let rules = "local all all trust\nhost all postgres all trust\nhost all secretive all scram-sha-256
        hostnossl all never_tls all trust\nhostssl all only_tls all trust\nhostssl all certified all cert";
    a.write("data/pg_hba.conf", rules.as_bytes());
    let (a, b) = (a.started(), Cluster::start());
    let (standby, silent) = (b.standby(), TcpListener::bind("127.0.0.1:0").unwrap());
    Database::existing(b.port, "postgres").run("CREATE DATABASE other");
    let mut databases =
        [(&a, "A", "postgres"), (&b, "B", "postgres"), (&b, "B", "other")].map(|(cluster, server, name)| {
            let mut db = Database::existing(cluster.port, name);
            db.run(&schema(server));
            db
        });
    for role in ["secretive PASSWORD 'p@ss w/rd'", "never_tls", "only_tls", "certified"] {
        databases[0].run(&format!("CREATE ROLE {role} LOGIN SUPERUSER"));
    }
    let places = [
        ("{A}", a.port.to_string()),
        ("{B}", b.port.to_string()),
        ("{R}", standby.port.to_string()),
        ("{closed}", free_port().to_string()),
        ("{silent}", silent.local_addr().unwrap().port().to_string()),
        ("{A.dir}", a.path().display().to_string()),
        ("{B.dir}", b.path().display().to_string()),
        ("{B.dir%}", b.path().display().to_string().replace('/', "%2F")),
        ("{ca}", path("ca.crt")),
        ("{revoked}", path("revoked.crl")),
        ("{lists}", path("lists")),
        ("{revoked.text}", text("revoked.crl")),
        ("{stranger.key}", text("stranger.key")),
        ("{ca.text}", text("ca.crt")),
        ("{stranger.text}", text("stranger.crt")),
        ("{client.text}", text("certified.crt")),
        ("{locked.text}", text("locked.key")),
        ("{key.text}", text("certified.key")),
    ];
    let filled = |text: &str| places.iter().fold(text.to_owned(), |text, (name, value)| text.replace(name, value));
    let pairs = |text: &str| -> Vec<(String, String)> {
        text.split(';')
            .filter_map(|pair| pair.split_once('='))
            .map(|(name, value)| (name.into(), filled(value)))
            .collect()
    };

    let mut wrong = Vec::new();
    for (string, variables, files, expected) in TABLE {
        let (string, job) = (filled(string), items::job("t", &site, ""));
        let driver = Driver::new(&databases[0], &format!("database.url = \"{string}\"\n{job}"));
        for (name, contents) in pairs(files) {
            driver.write(&name, contents + "\n");
            std::fs::set_permissions(driver.path(&name), PermissionsExt::from_mode(0o600)).unwrap();
        }
        let home = driver.path("");
        let usual =
            format!("HOME={};PGHOST=127.0.0.1;PGPORT={{A}};PGUSER=postgres;PGDATABASE=postgres", home.display());
        let variables = pairs(&format!("{usual};{variables}"));
        let mut arrival = || databases.each_mut().map(|db| db.run("DELETE FROM t RETURNING arrival")).concat();

        let mut psql = Command::new("psql");
        psql.env_clear().env("PATH", std::env::var("PATH").unwrap()).envs(variables.clone()).current_dir(&home);
        psql.args(["-Xw", "-c", "INSERT INTO t VALUES (1)", "-d", &string]).output().unwrap();
        let theirs = arrival();
        let run = variables.iter().fold(driver, |driver, (name, value)| driver.env(name, value)).run(&["run"]);
        let (ours, said) = (arrival(), run.output());
        let holds = match expected {
            Both(words) => ours == theirs && ours.contains(words),
            Neither(words) => ours.is_empty() && theirs.is_empty() && said.contains(words),
            Refused(name) => run.code == Some(2) && said.contains(name),
            Overruled(name) => ours == theirs && run.code == Some(0) && said.contains(name),
            Ours(words) => ours.contains(words),
        };
        if !holds || said.contains("w/rd") {
            wrong.push(format!("{string} {variables:?}\n  psql: {theirs}\n  driver: {ours} {said}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn an_encrypted_key_with_no_pass_phrase_fails_at_once_by_its_name() {
    let (certificates, cluster) = (tempfile::tempdir().unwrap(), Cluster::start());
    make_certificates(certificates.path());
    let path = |name: &str| certificates.path().join(name).display().to_string();
    for (name, file) in [("server.crt", "localhost.crt"), ("server.key", "localhost.key")] {
        cluster.write(&format!("data/{name}"), &std::fs::read(path(file)).unwrap());
    }
    cluster.configure("ssl = on");
    cluster.control(&["restart"]);
    let url =
        format!("database.url = 'sslmode=require sslcert={} sslkey={}'", path("certified.crt"), path("locked.key"));
    let with_open_input = ["sh", "-c", r#"mkfifo input; exec "$0" "$@" 0<>input"#];
    let driver = Driver::new(&cluster.database(""), &url);
    assert_ne!(driver.start_under(&with_open_input, &["status"]).finish().says("locked.key").code, Some(0));
}

#[test]
fn an_address_may_stand_as_a_certificates_name_and_files_that_others_can_read_are_not_used() {
    let (certificates, cluster) = (tempfile::tempdir().unwrap(), Cluster::start());
    make_certificates(certificates.path());
    let path = |name: &str| certificates.path().join(name).display().to_string();
    for (name, file) in [("server.crt", "127.0.0.1.crt"), ("server.key", "127.0.0.1.key")] {
        cluster.write(&format!("data/{name}"), &std::fs::read(path(file)).unwrap());
    }
    cluster.configure("ssl = on");
    cluster.control(&["restart"]);
    let db = cluster.database("");
    let status = |settings: String| Driver::new(&db, &format!("database.url = '{settings}'")).run(&["status"]);
    let verified =
        |host, root| format!("sslmode=verify-full hostaddr=127.0.0.1 host={host} sslrootcert={}", path(root));
    status(verified("127.0.0.1", "ca.crt")).exits(0);
    status(verified("127.0.0.2", "ca.crt")).exits(1).says("mismatch");
    status(verified("127.0.0.1", "stranger.crt")).exits(1).says("certificate verify failed");

    let key = path("certified.key");
    std::fs::set_permissions(&key, PermissionsExt::from_mode(0o644)).unwrap();
    status(format!("sslmode=require sslcert={} sslkey={key}", path("certified.crt"))).exits(1).says("chmod 600");
    status(format!("passfile={key}")).exits(0).says("others may read it");
}

#[test]
fn a_mistaken_connection_string_shows_no_part_of_its_password() {
    let db = Database::new("");
    for string in [
        "postgres://u:top@/hidden@127.0.0.1:1/db",
        "postgres://127.0.0.1:hidden/part@127.0.0.1:1/db",
        "postgres://127.0.0.1:hidden/@127.0.0.1:1/db",
        "postgres://u:top?x@hidden@127.0.0.1:1/db",
        "postgres://u:top?x@y:hidden@127.0.0.1:1/db",
        "postgres://u:top@x?hidden=y@127.0.0.1:1/db",
        "postgres://u:1/x?hidden=y@127.0.0.1:1/db",
        "postgres://u:hidden%zz@127.0.0.1:1/db",
        "postgres://u:hidden@[::1/db",
        "postgresql+psycopg://u:hidden@127.0.0.1:1/db",
        "postgresql+psycopg://u:hidden@127.0.0.1:1/db?sslmode=require",
        "port=1 password=top hidden",
    ] {
        let driver = Driver::new(&db, &format!("database.url = '{string}'")).env("PGHOSTADDR", "127.0.0.1");
        let run = driver.run(&["status"]);
        assert!(run.code != Some(0) && !run.output().contains("hidden"), "{string}: {}", run.output());
    }
}

#[test]
fn a_driver_under_another_name_is_not_taken_for_the_service() {
    let (cluster, site) = (Cluster::start(), items::site(50));
    let mut db = cluster.database(items::TABLE);
    let mut twin = intake_tests::database::Session::connect(&format!("{} application_name=nightly", db.url()));
    std::thread::spawn(move || twin.0.batch_execute("SELECT pg_sleep(60)"));
    db.until("SELECT state FROM pg_stat_activity WHERE application_name = 'nightly'", "active");
    let busy = "SELECT count(*) > 0 FROM intake.pages WHERE pause_reason LIKE '%busy%'";
    let driver = || Driver::new(&db, &items::job("t", &site, ""));
    let (named, unnamed) = (driver().env("PGAPPNAME", "nightly"), driver());
    named.run(&["run"]).exits(0);
    assert_eq!(db.run(busy), "f");
    unnamed.run(&["run"]).exits(0);
    assert_eq!(db.run(busy), "t");
}
