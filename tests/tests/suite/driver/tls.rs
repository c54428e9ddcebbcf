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
    run(&db, "sslmode=require", "site.crt").exits(1).says("TLS");

    cluster.write("data/server.crt", &server_certificate);
    cluster.write("data/server.key", &server_key);
    cluster.configure("ssl = on");
    cluster.control(&["restart"]);
    db.reconnect();
    run(&db, "sslmode=require", "server.crt").exits(1).says("certificate");
    run(&db, "sslmode=verify-full host=localhost", "site.crt").exits(1).says("certificate");
    run(&db, "sslmode=verify-full sslrootcert=server.crt", "site.crt").exits(1).says("certificate");
    assert!(site.requests().is_empty());
    run(&db, "sslmode=verify-ca sslrootcert=server.crt", "site.crt").exits(0).says("10 inserted");
    run(&db, &format!("postgres://localhost:{}?sslmode=verify-full&sslrootcert=server.crt", cluster.port), "site.crt")
        .exits(0);
    run(&db, "sslmode=disable", "site.crt").exits(0);
    assert_eq!(db.run("TABLE seen"), "t\nt\nf");
}
