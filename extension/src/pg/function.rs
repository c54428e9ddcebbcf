//! A function from the catalog, looked up once.

use std::cell::OnceCell;
use std::ptr::null_mut;

use pgrx::pg_sys;

use super::catch::guarded;
use super::value::BaseType;
use super::{Memory, Oid, Value};

pub struct Function<'m, const N: usize> {
    memory: &'m Memory,
    oid: Oid,
    arguments: [BaseType; N],
    /// With the type of its result. Many are made and never called.
    found: OnceCell<(*mut pg_sys::FmgrInfo, BaseType)>,
}

/// The result lives in `memory`.
pub(super) fn look_up(memory: &Memory, oid: Oid) -> *mut pg_sys::FmgrInfo {
    // SAFETY: fmgr_info_cxt fills the struct, or raises an error.
    unsafe {
        let info = pg_sys::MemoryContextAllocZero(memory.0, size_of::<pg_sys::FmgrInfo>()).cast();
        pg_sys::fmgr_info_cxt(oid, info, memory.0);
        info
    }
}

impl<'m, const N: usize> Function<'m, N> {
    /// It must take values of these types as they are, and give one value of a type that does not depend on them.
    pub fn new(memory: &'m Memory, oid: impl Into<Oid>, arguments: [BaseType; N]) -> Self {
        Self { memory, oid: oid.into(), arguments, found: OnceCell::new() }
    }

    fn find(&self) -> (*mut pg_sys::FmgrInfo, BaseType) {
        let (&Self { memory, oid, arguments, .. }, mut declared, mut count) = (self, null_mut(), 0);
        // SAFETY: catalog lookups. The signature has `count` types.
        unsafe {
            let (result, info) = (pg_sys::get_func_signature(oid, &mut declared, &mut count), look_up(memory, oid));
            let fits = |place: usize| pg_sys::IsBinaryCoercible(arguments[place].oid(), *declared.add(place));
            assert!(count as usize == N && (0..N).all(fits), "function {oid} takes other types");
            assert!(!(*info).fn_retset && pg_sys::get_typtype(result) as u8 != pg_sys::TYPTYPE_PSEUDO);
            (info, BaseType::of(result))
        }
    }

    /// `None` is SQL's NULL.
    pub fn call(&self, collation: Oid, arguments: [Value<'m>; N]) -> Option<Value<'m>> {
        #[repr(C)]
        struct Frame<const N: usize> {
            head: pg_sys::FunctionCallInfoBaseData,
            arguments: [pg_sys::NullableDatum; N],
        }
        let &(info, result_type) = self.found.get_or_init(|| self.find());
        let checked = |at: usize| pg_sys::NullableDatum { value: arguments[at].of(self.arguments[at]), isnull: false };
        let mut frame = Frame::<N> {
            head: pg_sys::FunctionCallInfoBaseData {
                flinfo: info,
                fncollation: collation,
                nargs: N as i16,
                ..Default::default()
            },
            arguments: std::array::from_fn(checked),
        };
        let call = (&raw mut frame).cast::<pg_sys::FunctionCallInfoBaseData>();
        // SAFETY: the frame has the layout of LOCAL_FCINFO. The result is new, or else one of the arguments.
        unsafe {
            let address = (*info).fn_addr?;
            let result = self.memory.within(|| guarded(|| address(call)));
            (!(*call).isnull).then(|| Value::new(result, result_type))
        }
    }
}
