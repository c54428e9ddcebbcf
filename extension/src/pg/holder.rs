//! A session that holds a run, a permit or a sink. Left alone, the server would keep a vanished host's locks for two
//! hours, and a killed client's until its statement ends.
//!
//! The limits are set beside the settings and not through them, so that, like the locks, they outlast a rollback. They
//! end with the first transaction after which the session has none of its locks, however it has lost them.

use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_void};
use std::sync::Once;

use pgrx::pg_sys::{self, Port, ResourceReleasePhase};

use super::give_way;
use super::locks::{Key, Mode};

// Without pgrx's wrappers, which must not be used while a transaction ends. None of them raises an error.
unsafe extern "C" {
    fn pq_setkeepalivesidle(seconds: c_int, port: *mut Port) -> c_int;
    fn pq_setkeepalivesinterval(seconds: c_int, port: *mut Port) -> c_int;
    fn pq_setkeepalivescount(count: c_int, port: *mut Port) -> c_int;
    fn pq_settcpusertimeout(milliseconds: c_int, port: *mut Port) -> c_int;
    static mut tcp_keepalives_idle: c_int;
    static mut tcp_keepalives_interval: c_int;
    static mut tcp_keepalives_count: c_int;
    static mut tcp_user_timeout: c_int;
    static mut client_connection_check_interval: c_int;
}

/// In milliseconds.
const CHECK_INTERVAL: c_int = 1000;

thread_local! {
    static LOCKS: RefCell<Vec<(Key, Mode)>> = const { RefCell::new(Vec::new()) };
    /// The session's own `client_connection_check_interval`, while it has ours.
    static OWN_INTERVAL: Cell<Option<c_int>> = const { Cell::new(None) };
}

/// For a lock that the session has just taken.
pub fn watch(key: Key, mode: Mode) {
    static CALLBACK: Once = Once::new();
    // SAFETY: the callback has the signature, and takes no argument of ours.
    CALLBACK
        .call_once(|| unsafe { pg_sys::RegisterResourceReleaseCallback(Some(after_release), std::ptr::null_mut()) });
    LOCKS.with_borrow_mut(|locks| {
        locks.retain(|&(key, mode)| key.is_held(mode));
        locks.push((key, mode));
    });
    // SAFETY: the setting takes any positive number.
    unsafe {
        if OWN_INTERVAL.get().is_none() || client_connection_check_interval != CHECK_INTERVAL {
            OWN_INTERVAL.set(Some((&raw mut client_connection_check_interval).replace(CHECK_INTERVAL)));
        }
    }
    set_socket([15, 5, 4, 35_000]);
    give_way::set_collector(true);
}

/// Each does nothing if the socket has the value already.
fn set_socket([idle, interval, count, timeout]: [c_int; 4]) {
    // SAFETY: what the settings' own hooks do. They take a port that is null, or is no TCP socket.
    unsafe {
        pq_setkeepalivesidle(idle, pg_sys::MyProcPort);
        pq_setkeepalivesinterval(interval, pg_sys::MyProcPort);
        pq_setkeepalivescount(count, pg_sys::MyProcPort);
        pq_settcpusertimeout(timeout, pg_sys::MyProcPort);
    }
}

unsafe extern "C-unwind" fn after_release(phase: ResourceReleasePhase::Type, _: bool, is_top: bool, _: *mut c_void) {
    let is_due = is_top && phase == ResourceReleasePhase::RESOURCE_RELEASE_AFTER_LOCKS && OWN_INTERVAL.get().is_some();
    // At the backend's exit the list may be gone.
    if !is_due || LOCKS.try_with(|locks| locks.borrow().iter().any(|&(key, mode)| key.is_held(mode))) != Ok(false) {
        return;
    }
    // SAFETY: plain reads of settings, and a value that the last one had.
    unsafe {
        if let Some(own) = OWN_INTERVAL.take().filter(|_| client_connection_check_interval == CHECK_INTERVAL) {
            client_connection_check_interval = own;
        }
        set_socket([tcp_keepalives_idle, tcp_keepalives_interval, tcp_keepalives_count, tcp_user_timeout]);
    }
    give_way::set_collector(false);
}
