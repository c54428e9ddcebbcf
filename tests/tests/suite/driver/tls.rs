use std::process::Command;

use intake_tests::cluster::{Cluster, succeed};
use intake_tests::driver::Driver;
use intake_tests::http::Site;
use intake_tests::sites::items;
use native_tls::{Identity, TlsAcceptor};

/// A self-signed certificate for the name or address, and its key.
fn certificate(subject: &str) -> (Vec<u8>, Vec<u8>) {
    let directory = tempfile::tempdir().unwrap();
    let arguments =
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key -out crt -subj /CN=test -addext";
    succeed(
        Command::new("openssl")
            .args(arguments.split(' '))
            .arg(format!("subjectAltName={subject}"))
            .current_dir(&directory),
    );
    let read = |name| std::fs::read(directory.path().join(name)).unwrap();
    (read("crt"), read("key"))
}

#[test]
fn both_sides_are_reached_over_verified_tls() {
    let ((site_certificate, site_key), (server_certificate, server_key)) =
        (certificate("IP:127.0.0.1"), certificate("DNS:localhost"));
    let acceptor = TlsAcceptor::new(Identity::from_pkcs8(&site_certificate, &site_key).unwrap()).unwrap();
    let site = Site::serve(Some(acceptor), |request| items::page(request, 10));
    let cluster = Cluster::start();
    let mut db = cluster.database(&format!("{} CREATE TABLE seen (ssl boolean)", items::TABLE));
    let config = items::job(
        "t",
        &site,
        "request.retries = 0\nafter = 'INSERT INTO seen SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()'",
    );
    let run = |db: &_, url: &str, trusted: &str| {
        let driver = Driver::new(db, &format!("database.url = '{url}'\n{config}")).env("SSL_CERT_FILE", trusted);
        driver.write("site.crt", &site_certificate);
        driver.write("server.crt", &server_certificate);
        driver.run(&["run"])
    };
    run(&db, "sslmode=require", "site.crt").exits(1).says("SSL");

    cluster.write("data/server.crt", &server_certificate);
    cluster.write("data/server.key", &server_key);
    cluster.configure("ssl = on");
    cluster.control(&["restart"]);
    db.reconnect();
    run(&db, "sslmode=require", "server.crt").exits(1).says("certificate").says("in a source's ca");
    run(&db, "sslmode=verify-full host=localhost", "site.crt").exits(1).says("certificate");
    run(&db, "sslmode=verify-full sslrootcert=server.crt", "site.crt").exits(1).says("certificate");
    assert!(site.requests().is_empty());
    run(&db, "sslmode=verify-ca sslrootcert=server.crt", "site.crt").exits(0).says("10 inserted");
    run(&db, &format!("postgres://localhost:{}?sslmode=verify-full&sslrootcert=server.crt", cluster.port), "site.crt")
        .exits(0);
    run(&db, "sslmode=disable", "site.crt").exits(0);
    assert_eq!(db.run("TABLE seen"), "t\nt\nf");
}

#[test]
fn a_source_may_have_its_own_authority_and_want_a_certificate() {
    let ((site_certificate, site_key), (own_certificate, own_key)) =
        (certificate("IP:127.0.0.1"), certificate("DNS:collector"));
    let db = intake_tests::database::Database::new(items::TABLE);
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let driver = Driver::new(&db, "");
    driver.write("site.crt", &site_certificate);
    driver.write("site.key", site_key);
    driver.write("own.crt", &own_certificate);
    driver.write("own.key", &own_key);
    driver.write("own.pem", [own_certificate, own_key].concat());
    driver.write("list", "[{\"id\": 1}]");
    let arguments = format!(
        "60 openssl s_server -quiet -accept 127.0.0.1:{port} -cert site.crt -key site.key -WWW -Verify 1 -CAfile own.crt"
    );
    let mut server = Command::new("timeout")
        .args(arguments.split(' '))
        .current_dir(driver.path(""))
        .stderr(std::process::Stdio::null())
        .spawn()
        .unwrap();
    intake_tests::eventually("it listens", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
    for (keys, code, words) in [
        ("ca = 'site.crt'\nclient_certificate = 'own.pem'", 0, "1 fetched"),
        ("ca = 'site.crt'\nclient_certificate = { certificate = 'own.crt', key = 'own.key' }", 0, "1 fetched"),
        ("ca = 'site.crt'", 1, "certificate required"),
        ("client_certificate = 'own.pem'", 1, "certificate verify failed"),
        ("ca = 'own.key'", 2, "no certificate"),
        ("client_certificate = 'own.crt'", 2, "needs a key"),
    ] {
        let job = "[jobs.t]\nsource = 's'\ntable = 't'\nrequest = { url = 'list', retries = 0 }";
        driver.write("intake.toml", format!("[sources.s]\nurl = 'https://127.0.0.1:{port}'\n{keys}\n{job}"));
        driver.run(&["run"]).exits(code).says(words);
    }
    succeed(Command::new("sh").args(["-c", &format!("kill {}", server.id())]));
    server.wait().unwrap();
}
