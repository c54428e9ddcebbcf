//! Kept plans. pgrx's own interface takes a transaction id for any statement that may write, and
//! cannot say how a plan is to be made.

mod one_index;

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{c_char, c_int, c_long};
use std::ptr::{null, null_mut};
use std::rc::Rc;

use pgrx::PgTupleDesc;
use pgrx::pg_sys::{self, Datum, SPIPlanPtr, Snapshot};

use super::catch::{Ending, guarded};
use super::error::Result;
use super::raw::{Override, c_string, owned};
use super::value::BaseType;
use super::{Memory, Oid, Value, memory, settings};

unsafe extern "C-unwind" {
    fn SPI_execute_snapshot(
        plan: SPIPlanPtr,
        values: *const Datum,
        nulls: *const c_char,
        snapshot: Snapshot,
        crosscheck: Snapshot,
        is_read_only: bool,
        fires_triggers: bool,
        most: c_long,
    ) -> c_int;
    fn SPI_cursor_fetch(portal: pg_sys::Portal, is_forward: bool, count: c_long);
}

const MOST_PLANS_KEPT: usize = 128;
const MOST_PLANNING_TRIES: usize = 5;
const ROWS_A_FETCH: usize = 1000;

/// A statement's text, the types of its parameters, and the `search_path`, with which it would be planned anew.
type Signature = (String, Vec<Oid>, Option<String>);

thread_local! {
    static PLANS: RefCell<HashMap<Signature, Rc<Plan>>> = RefCell::default();
}

/// How a statement reaches its table. A plan made while the table was small would scan it, and
/// stay in use as the table grows.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Any,
    /// By this index and no other.
    ByIndex(Oid),
    ByAddress,
    /// As the planner sees fit for the arguments of each run.
    ByArguments,
    /// Planned for each run too, and by some index. Only for a query that fires no trigger.
    ByArgumentsAndIndex,
}

impl Access {
    /// Leaves the planner only nested loops, over an index or addresses, until the result is dropped.
    fn narrow_planner(self) -> impl Sized {
        // SAFETY: the planner's switches take any bool.
        unsafe {
            let chosen = [
                Override::new(&raw mut pg_sys::enable_indexscan, self != Self::ByAddress),
                Override::new(&raw mut pg_sys::enable_tidscan, true),
                Override::new(&raw mut pg_sys::enable_nestloop, true),
            ];
            let off = [
                &raw mut pg_sys::enable_bitmapscan,
                &raw mut pg_sys::enable_seqscan,
                &raw mut pg_sys::enable_hashjoin,
                &raw mut pg_sys::enable_mergejoin,
                &raw mut pg_sys::enable_material,
                &raw mut pg_sys::enable_memoize,
                &raw mut pg_sys::jit_enabled,
            ];
            (chosen, off.map(|switch| Override::new(switch, false)))
        }
    }
}

/// Proof of a connection to SPI.
pub struct Spi {
    pub memory: Memory,
}

pub fn connect<T>(work: impl FnOnce(&Spi) -> Result<T>) -> Result<T> {
    // SAFETY: connect and finish pair up, and the connection's memory lasts between them. After an error the
    // transaction's cleanup disconnects.
    let connected = || unsafe {
        pg_sys::SPI_connect();
        let result = work(&Spi { memory: Memory::current() })?;
        pg_sys::SPI_finish();
        Ok(result)
    };
    // SAFETY: a plain read of a global.
    if unsafe { pg_sys::plan_cache_mode } == pg_sys::PlanCacheMode::PLAN_CACHE_MODE_AUTO as c_int {
        return connected();
    }
    // Any other mode overrules how a statement asks to be planned.
    settings::with(c"plan_cache_mode", "auto", Ending::Keep, connected)
}

struct Plan(SPIPlanPtr, Vec<BaseType>);

impl Drop for Plan {
    fn drop(&mut self) {
        // SAFETY: the last reference is gone, so the plan is not running. At exit, when PostgreSQL
        // has already shut down, it is left to the operating system.
        unsafe {
            if !pg_sys::proc_exit_inprogress {
                pg_sys::SPI_freeplan(self.0);
            }
        }
    }
}

pub struct Statement<'spi> {
    plan: Rc<Plan>,
    access: Access,
    spi: std::marker::PhantomData<&'spi Spi>,
}

impl Spi {
    /// PostgreSQL plans a kept statement again whenever something that it uses has changed.
    pub fn prepare(&self, sql: String, parameters: &[Oid], access: Access) -> Statement<'_> {
        // SAFETY: the setting is a terminated string.
        let key = (sql, parameters.to_vec(), unsafe { owned(pg_sys::namespace_search_path) });
        let plan = PLANS.with_borrow(|plans| plans.get(&key).cloned()).unwrap_or_else(|| {
            let plan = self.parse(&key.0, parameters, access);
            PLANS.with_borrow_mut(|plans| {
                if plans.len() >= MOST_PLANS_KEPT {
                    plans.clear();
                }
                plans.insert(key, plan.clone());
            });
            plan
        });
        Statement { plan, access, spi: std::marker::PhantomData }
    }

    /// For a statement that is too large to keep.
    pub fn prepare_once(&self, sql: &str, parameters: &[Oid]) -> Statement<'_> {
        let access = Access::ByArguments;
        Statement { plan: self.parse(sql, parameters, access), access, spi: std::marker::PhantomData }
    }

    fn parse(&self, sql: &str, parameters: &[Oid], access: Access) -> Rc<Plan> {
        let planning = match access {
            Access::ByArguments | Access::ByArgumentsAndIndex => pg_sys::CURSOR_OPT_CUSTOM_PLAN,
            _ => pg_sys::CURSOR_OPT_GENERIC_PLAN,
        };
        let (sql, count, types) = (c_string(sql), parameters.len() as i32, parameters.as_ptr().cast_mut());
        // SAFETY: connected, with a terminated string and as many types as are announced.
        unsafe {
            let plan = pg_sys::SPI_prepare_cursor(sql.as_ptr(), count, types, planning as i32);
            assert_eq!(pg_sys::SPI_keepplan(plan), 0);
            Rc::new(Plan(plan, parameters.iter().map(|&oid| BaseType::of(oid)).collect()))
        }
    }
}

impl Statement<'_> {
    /// Plans apart from running, so that the triggers' own statements are planned as usual.
    fn plan_for_access(&self) {
        if matches!(self.access, Access::Any | Access::ByArguments | Access::ByArgumentsAndIndex) {
            return;
        }
        let _narrowed = self.access.narrow_planner();
        // SAFETY: the plan stays cached after its release.
        unsafe {
            let make = || pg_sys::SPI_plan_get_cached_plan(self.plan.0);
            // DDL elsewhere can void a plan while it is made, and running it would then plan it as usual.
            for _ in 0..MOST_PLANNING_TRIES {
                let plan =
                    if let Access::ByIndex(index) = self.access { one_index::with_only(index, make) } else { make() };
                if !plan.is_null() {
                    pg_sys::ReleaseCachedPlan(plan, pg_sys::CurrentResourceOwner);
                }
                if pg_sys::SPI_plan_is_valid(self.plan.0) {
                    break;
                }
            }
        }
    }

    /// The datums and the marks of NULL that SPI takes.
    fn bind(&self, arguments: &[Option<Value>]) -> (Vec<Datum>, Vec<c_char>) {
        assert_eq!(self.plan.1.len(), arguments.len());
        let bind = |(value, &base): (&Option<Value>, &BaseType)| {
            value.map_or((Datum::null(), b'n' as c_char), |value| (value.of(base), b' ' as c_char))
        };
        arguments.iter().zip(&self.plan.1).map(bind).unzip()
    }

    fn execute(&self, arguments: &[Option<Value>], snapshot: Snapshot, each: impl FnMut(&[Option<Value>])) -> usize {
        let (datums, nulls) = self.bind(arguments);
        let _narrowed = (self.access == Access::ByArgumentsAndIndex).then(|| self.access.narrow_planner());
        // SAFETY: connected, with one argument for each parameter.
        unsafe {
            let (datums, nulls) = (datums.as_ptr(), nulls.as_ptr());
            let status =
                guarded(|| SPI_execute_snapshot(self.plan.0, datums, nulls, snapshot, null_mut(), false, true, 0));
            assert!(status >= 0, "SPI failed with status {status}");
            take_result(each)
        }
    }

    /// Like `query`, for any number of rows: they are fetched some at a time. `between` is called after each fetch.
    pub fn stream<S>(
        &self,
        arguments: &[Option<Value>],
        state: &mut S,
        mut each: impl FnMut(&mut S, &[Option<Value>]),
        mut between: impl FnMut(&mut S),
    ) {
        let (mut datums, nulls) = self.bind(arguments);
        // SAFETY: connected, with one argument for each parameter. After an error the cleanup closes the portal.
        unsafe {
            let portal = pg_sys::SPI_cursor_open(null(), self.plan.0, datums.as_mut_ptr(), nulls.as_ptr(), false);
            loop {
                guarded(|| SPI_cursor_fetch(portal, true, ROWS_A_FETCH as c_long));
                let count = memory::scratch(|_| take_result(|row| each(state, row)));
                between(state);
                if count < ROWS_A_FETCH {
                    break;
                }
            }
            pg_sys::SPI_cursor_close(portal);
        }
    }

    /// Returns the number of rows written or found.
    pub fn query(&self, arguments: &[Option<Value>], each: impl FnMut(&[Option<Value>])) -> usize {
        self.plan_for_access();
        self.execute(arguments, null_mut(), each)
    }

    pub fn run(&self, arguments: &[Option<Value>]) -> usize {
        self.query(arguments, |_| {})
    }

    /// Counts the rows as they are now, even where the transaction keeps an older snapshot.
    pub fn count_latest(&self, arguments: &[Option<Value>]) -> usize {
        self.plan_for_access();
        // SAFETY: a transaction is in progress, and SPI copies the snapshot before it is replaced.
        self.execute(arguments, unsafe { pg_sys::GetLatestSnapshot() }, |_| {})
    }
}

/// Hands over and frees the rows of the statement that has just run, and gives its count.
///
/// # Safety
/// Nothing may have run since that statement.
unsafe fn take_result(mut each: impl FnMut(&[Option<Value>])) -> usize {
    // SAFETY: the result is read from its own table, whatever statements `each` runs, and freed once.
    unsafe {
        let (count, table) = (pg_sys::SPI_processed as usize, pg_sys::SPI_tuptable);
        if !table.is_null() {
            let columns = PgTupleDesc::from_pg_unchecked((*table).tupdesc);
            let types: Vec<_> = columns.iter().map(|column| BaseType::of(column.atttypid)).collect();
            let width = types.len();
            let (mut datums, mut nulls, mut row) =
                (vec![Datum::null(); width], vec![false; width], Vec::with_capacity(width));
            for index in 0..(*table).numvals as usize {
                pg_sys::heap_deform_tuple(
                    *(*table).vals.add(index),
                    (*table).tupdesc,
                    datums.as_mut_ptr(),
                    nulls.as_mut_ptr(),
                );
                super::reserve::check();
                row.clear();
                row.extend(
                    (0..width).map(|column| (!nulls[column]).then(|| Value::new(datums[column], types[column]))),
                );
                each(&row);
            }
            pg_sys::SPI_freetuptable(table);
        }
        count
    }
}
