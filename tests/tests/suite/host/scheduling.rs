//! What a backend that collects asks of the kernel's scheduler.

use super::*;

fn time_slice(session: &mut Session) -> u64 {
    let state = std::fs::read_to_string(format!("/proc/{}/sched", session.run("SELECT pg_backend_pid()"))).unwrap();
    let line = state.lines().find(|line| line.starts_with("se.slice")).unwrap();
    line.rsplit(' ').next().unwrap().parse().unwrap()
}

fn collect(session: &mut Session, settings: &str) {
    session.run(&format!("SELECT intake.define_job('j', 't', settings => '{settings}')"));
    read_page(session, r#"[{"id": 1}]"#, "");
}

#[test]
#[cfg_attr(not(has_time_slices), ignore = "needs Linux 6.12, and no filter on system calls")]
fn only_a_session_that_collects_and_gives_way_has_a_longer_time_slice() {
    let mut db = Database::new(items::TABLE);
    let usual = time_slice(&mut db);
    db.run(r#"SELECT intake.upsert('t', '[{"id": 2}]')"#);
    assert_eq!(time_slice(&mut db), usual);
    for (settings, slice) in [("{}", 2 * usual), ("{}", 2 * usual), (r#"{"give_way": false}"#, usual)] {
        db.run(&format!("SELECT intake.define_job('j', 't', settings => '{settings}')"));
        let run = start(&mut db);
        let token = claim(&mut db, run);
        apply(&mut db, &token, r#"[{"id": 1}]"#, ", last => true");
        assert_eq!(time_slice(&mut db), slice, "{settings}");
        finish(&mut db, run);
        assert_eq!(time_slice(&mut db), usual);
    }
    db.run(r#"SELECT intake.acquire_permit(), intake.upsert('t', '[{"id": 3}]')"#);
    assert_eq!(time_slice(&mut db), 2 * usual);
    db.run("SELECT intake.release_permit()");
    db.run(r#"SELECT intake.upsert('t', '[{"id": 4}]')"#);
    assert_eq!(time_slice(&mut db), usual);
}

/// Does to one backend what a hardened service unit does to a server.
const HARDEN: &str = r#"
    #include "postgres.h"
    #include <linux/filter.h>
    #include <linux/seccomp.h>
    #include <sys/prctl.h>
    #include <sys/syscall.h>
    #include "fmgr.h"
    PG_MODULE_MAGIC;
    PG_FUNCTION_INFO_V1(harden);
    Datum harden(PG_FUNCTION_ARGS) {
        struct sock_filter steps[] = {
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_sched_setattr, 0, 1),
            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        };
        struct sock_fprog filter = {lengthof(steps), steps};
        if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
            elog(ERROR, "no filter: %m");
        PG_RETURN_VOID();
    }"#;

#[test]
fn a_server_that_may_not_change_its_scheduling_collects_all_the_same() {
    let cluster = Cluster::start();
    let mut db = cluster.database(&(c_function(&cluster, "harden", HARDEN) + items::TABLE));
    db.run("SELECT harden()");
    collect(&mut db, "{}");
    assert_eq!(db.run("SELECT id FROM t"), "1");
}
