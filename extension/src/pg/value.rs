//! A datum with its type and its lifetime.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::ffi::{CStr, c_char, c_int};
use std::marker::PhantomData;
use std::num::NonZeroU64;

use pgrx::pg_sys::{self, Datum};

use super::catch::guarded;
use super::error::{Error, SqlState, raise};
use super::raw::owned;
use super::{Memory, Oid, memory, names, reserve, settings};

unsafe extern "C-unwind" {
    fn datum_image_eq(left: Datum, right: Datum, by_value: bool, length: c_int) -> bool;
    fn pg_detoast_datum_packed(value: *mut pg_sys::varlena) -> *mut pg_sys::varlena;
    fn OidOutputFunctionCall(function: Oid, value: Datum) -> *mut c_char;
}

/// A type that is no domain, and how its values lie in memory. All of that is in one word, so that a [`Value`] travels
/// in two registers: as a struct it is copied in uneven pieces, which stalls the processor at every cell.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BaseType(NonZeroU64);

impl BaseType {
    pub const BOOL: Self = Self::scalar(pg_sys::BOOLOID, 1);
    pub const INT2: Self = Self::scalar(pg_sys::INT2OID, 2);
    pub const INT4: Self = Self::scalar(pg_sys::INT4OID, 4);
    pub const INT8: Self = Self::scalar(pg_sys::INT8OID, 8);
    pub const OID: Self = Self::scalar(pg_sys::OIDOID, 4);
    pub const REGROLE: Self = Self::scalar(pg_sys::REGROLEOID, 4);
    pub const MONEY: Self = Self::scalar(pg_sys::MONEYOID, 8);
    pub const DATE: Self = Self::scalar(pg_sys::DATEOID, 4);
    pub const TIMESTAMP: Self = Self::scalar(pg_sys::TIMESTAMPOID, 8);
    pub const TIMESTAMPTZ: Self = Self::scalar(pg_sys::TIMESTAMPTZOID, 8);
    pub const VOID: Self = Self::scalar(pg_sys::VOIDOID, 4);
    pub const TID: Self = Self::new(pg_sys::TIDOID, 6, false);
    pub const BYTEA: Self = Self::varlena(pg_sys::BYTEAOID);
    pub const TEXT: Self = Self::varlena(pg_sys::TEXTOID);
    pub const VARCHAR: Self = Self::varlena(pg_sys::VARCHAROID);
    pub const JSONB: Self = Self::varlena(pg_sys::JSONBOID);

    const fn new(oid: Oid, length: i16, by_value: bool) -> Self {
        let word = oid.to_u32() as u64 | (length as u16 as u64) << 32 | (by_value as u64) << 48;
        Self(NonZeroU64::new(word).expect("a type has a length"))
    }

    const fn scalar(oid: Oid, length: i16) -> Self {
        Self::new(oid, length, true)
    }

    const fn varlena(oid: Oid) -> Self {
        Self::new(oid, -1, false)
    }

    /// Peels any domains off.
    pub fn of(oid: Oid) -> Self {
        let common = [Self::TEXT, Self::INT8, Self::JSONB, Self::INT4, Self::TIMESTAMPTZ, Self::BOOL];
        common.into_iter().find(|known| known.oid() == oid).unwrap_or_else(|| {
            // SAFETY: catalog lookups, which raise an error for an unknown type.
            unsafe {
                let (base, mut length, mut by_value) = (pg_sys::getBaseType(oid), 0, false);
                pg_sys::get_typlenbyval(base, &mut length, &mut by_value);
                Self::new(base, length, by_value)
            }
        })
    }

    pub fn oid(self) -> Oid {
        Oid::from(self.0.get() as u32)
    }

    fn length(self) -> i16 {
        (self.0.get() >> 32) as i16
    }

    fn is_by_value(self) -> bool {
        self.0.get() >> 48 == 1
    }
}

/// A datum that is not NULL.
#[derive(Clone, Copy)]
pub struct Value<'m> {
    datum: Datum,
    base: BaseType,
    memory: PhantomData<&'m Memory>,
}

macro_rules! from_scalar {
    ($($scalar:ty: $base:ident),*) => {$(
        impl From<$scalar> for Value<'_> {
            fn from(scalar: $scalar) -> Self {
                Self::scalar(scalar, BaseType::$base)
            }
        }
    )*};
}
from_scalar!(bool: BOOL, i16: INT2, i32: INT4, i64: INT8, usize: INT8, Oid: OID);

/// A row's physical address, a `tid`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address([u16; 3]);

impl Address {
    pub(super) fn new(place: pg_sys::ItemPointerData) -> Self {
        Self([place.ip_blkid.bi_hi, place.ip_blkid.bi_lo, place.ip_posid])
    }

    pub(super) fn pointer(self) -> pg_sys::ItemPointerData {
        let [bi_hi, bi_lo, ip_posid] = self.0;
        pg_sys::ItemPointerData { ip_blkid: pg_sys::BlockIdData { bi_hi, bi_lo }, ip_posid }
    }

    pub fn borrowed(&self) -> Value<'_> {
        // SAFETY: a tid is a pointer to three aligned 16-bit words.
        unsafe { Value::new(Datum::from(self.0.as_ptr()), BaseType::TID) }
    }
}

impl<'m> Value<'m> {
    /// # Safety
    /// `datum` must be a value of `base`, and whatever it points to must stay as it is for `'m`.
    pub(super) unsafe fn new(datum: Datum, base: BaseType) -> Self {
        Self { datum, base, memory: PhantomData }
    }

    fn scalar(scalar: impl Into<Datum>, base: BaseType) -> Self {
        Self { datum: scalar.into(), base, memory: PhantomData }
    }

    /// Days, and microseconds, are counted from 2000.
    pub fn date(days: i32) -> Self {
        Self::scalar(days, BaseType::DATE)
    }

    pub fn timestamp(microseconds: i64) -> Self {
        Self::scalar(microseconds, BaseType::TIMESTAMP)
    }

    pub fn timestamptz(microseconds: i64) -> Self {
        Self::scalar(microseconds, BaseType::TIMESTAMPTZ)
    }

    pub fn money(cents: i64) -> Self {
        Self::scalar(cents, BaseType::MONEY)
    }

    pub fn role(oid: Oid) -> Self {
        Self::scalar(oid, BaseType::REGROLE)
    }

    pub fn void() -> Self {
        Self::scalar(0, BaseType::VOID)
    }

    /// An OID as a value of one of the types that are nothing else.
    pub fn oid_as(oid: Oid, base: BaseType) -> Self {
        // SAFETY: a catalog lookup.
        assert!(unsafe { pg_sys::IsBinaryCoercible(base.oid(), pg_sys::OIDOID) } && base.is_by_value());
        Self::scalar(oid, base)
    }

    pub fn base(self) -> BaseType {
        self.base
    }

    /// The datum, for code that expects this type.
    pub(super) fn of(self, expected: BaseType) -> Datum {
        self.of_any(&[expected.oid()])
    }

    fn of_any(self, expected: &[Oid]) -> Datum {
        if !expected.contains(&self.base.oid()) {
            self.mismatch(expected[0]);
        }
        self.datum
    }

    #[cold]
    fn mismatch(self, expected: Oid) -> ! {
        let [found, expected] = [self.base.oid(), expected].map(|oid| names::of_type(oid, -1));
        raise(Error::new(SqlState::DATATYPE_MISMATCH, format!("expected a value of type {expected}, not {found}")))
    }

    pub fn as_bool(self) -> bool {
        self.of(BaseType::BOOL).value() as u8 != 0
    }

    pub fn as_i16(self) -> i16 {
        self.of(BaseType::INT2).value() as i16
    }

    pub fn as_i32(self) -> i32 {
        self.of(BaseType::INT4).value() as i32
    }

    pub fn as_i64(self) -> i64 {
        self.of(BaseType::INT8).value() as i64
    }

    pub fn as_cents(self) -> i64 {
        self.of(BaseType::MONEY).value() as i64
    }

    /// The days of a date, or the microseconds of a timestamp.
    pub fn since_2000(self) -> i64 {
        let bits = self.of_any(&[pg_sys::TIMESTAMPTZOID, pg_sys::TIMESTAMPOID, pg_sys::DATEOID]).value();
        if self.base == BaseType::DATE { (bits as i32).into() } else { bits as i64 }
    }

    pub fn as_oid(self) -> Oid {
        // SAFETY: a catalog lookup.
        let is_one =
            self.base == BaseType::OID || unsafe { pg_sys::IsBinaryCoercible(self.base.oid(), pg_sys::OIDOID) };
        if is_one { Oid::from(self.datum.value() as u32) } else { self.mismatch(pg_sys::OIDOID) }
    }

    pub fn as_xid(self) -> u32 {
        self.of_any(&[pg_sys::XIDOID]).value() as u32
    }

    pub fn as_address(self) -> Address {
        // SAFETY: a tid is a pointer to three aligned 16-bit words.
        Address(unsafe { self.of(BaseType::TID).cast_mut_ptr::<[u16; 3]>().read() })
    }

    pub fn as_uuid(self) -> [u8; 16] {
        // SAFETY: a uuid is a pointer to 16 bytes.
        unsafe { self.of_any(&[pg_sys::UUIDOID]).cast_mut_ptr::<[u8; 16]>().read() }
    }

    /// A day counts as 24 hours, and a month as 30 days.
    pub fn as_microseconds(self) -> i64 {
        // SAFETY: an interval is a pointer to that struct.
        let interval = unsafe { self.of_any(&[pg_sys::INTERVALOID]).cast_mut_ptr::<pg_sys::Interval>().read() };
        interval.time + (i64::from(interval.day) + i64::from(interval.month) * 30) * 86_400_000_000
    }

    /// Those of an array of any type, through all of its dimensions.
    pub fn elements(self, memory: &'m Memory) -> Vec<Option<Self>> {
        reserve::add(self.size() * 16);
        let (mut datums, mut nulls, mut count) = (std::ptr::null_mut(), std::ptr::null_mut(), 0);
        let (mut length, mut by_value, mut alignment) = (0, false, 0 as c_char);
        // SAFETY: it is checked to be an array, whose elements lie in its copy in `memory` or in itself.
        memory.within(|| unsafe {
            let element = pg_sys::get_element_type(self.base.oid());
            if element == Oid::INVALID {
                self.mismatch(pg_sys::ANYARRAYOID);
            }
            pg_sys::get_typlenbyvalalign(element, &mut length, &mut by_value, &mut alignment);
            let (array, base) = (pg_sys::pg_detoast_datum(self.varlena()).cast(), BaseType::of(element));
            pg_sys::deconstruct_array(
                array,
                element,
                length.into(),
                by_value,
                alignment,
                &mut datums,
                &mut nulls,
                &mut count,
            );
            (0..count as usize).map(|at| (!*nulls.add(at)).then(|| Self::new(*datums.add(at), base))).collect()
        })
    }

    pub fn as_c_str(self) -> &'m CStr {
        // SAFETY: a cstring is a pointer to a terminated string.
        unsafe { CStr::from_ptr(self.of_any(&[pg_sys::CSTRINGOID]).cast_mut_ptr()) }
    }

    fn varlena(self) -> *mut pg_sys::varlena {
        if self.base.length() != -1 {
            self.mismatch(pg_sys::BYTEAOID);
        }
        self.datum.cast_mut_ptr()
    }

    /// The bytes that a value of variable length takes when it is not compressed.
    pub fn size(self) -> usize {
        // SAFETY: it is a varlena.
        unsafe { pg_sys::toast_raw_datum_size(Datum::from(self.varlena())) }
    }

    /// The contents of a value of variable length, unless they are compressed or lie elsewhere.
    fn inline_bytes(self) -> Option<&'m [u8]> {
        let value = self.varlena();
        // SAFETY: it is a varlena, and such a one is one run of bytes.
        unsafe {
            (!pgrx::varatt_is_1b_e(value) && !pgrx::varatt_is_4b_c(value)).then(|| pgrx::varlena_to_byte_slice(value))
        }
    }

    /// About the bytes that it takes in a row.
    pub(super) fn inline_size(self) -> usize {
        usize::try_from(self.base.length()).unwrap_or_else(|_| self.inline_bytes().map_or(0, <[u8]>::len))
    }

    /// The contents of a value of variable length.
    pub fn bytes_in(self, memory: &'m Memory) -> &'m [u8] {
        self.inline_bytes().unwrap_or_else(|| {
            let value = self.varlena();
            // SAFETY: it is a varlena, and its copy is inline.
            memory.within(|| unsafe { pgrx::varlena_to_byte_slice(guarded(|| pg_detoast_datum_packed(value))) })
        })
    }

    pub fn as_bytes(self) -> Cow<'m, [u8]> {
        let copy = || memory::scratch(|memory| Value::bytes_in(self, memory).to_vec().into());
        self.inline_bytes().map_or_else(copy, Cow::Borrowed)
    }

    /// A `text`, `varchar` or `json`.
    pub fn str_in(self, memory: &'m Memory) -> &'m str {
        self.of_any(&[pg_sys::TEXTOID, pg_sys::VARCHAROID, pg_sys::JSONOID]);
        // SAFETY: the extension installs only into UTF-8 databases, whose text is validated on input.
        unsafe { std::str::from_utf8_unchecked(self.bytes_in(memory)) }
    }

    /// What the type's output function gives, whatever the session's settings. Times are in its zone.
    pub fn spelled(self) -> String {
        let (mut output, mut is_varlena) = (Oid::INVALID, false);
        // SAFETY: the function is that of the value's type, and gives a terminated string of its own allocation.
        unsafe {
            pg_sys::getTypeOutputInfo(self.base.oid(), &mut output, &mut is_varlena);
            let text = settings::neutral(|| guarded(|| OidOutputFunctionCall(output, self.datum)));
            reserve::add(CStr::from_ptr(text).count_bytes());
            let spelled = owned(text).unwrap_or_default();
            pg_sys::pfree(text.cast());
            spelled
        }
    }

    /// The bits of a by-value datum that count; the others depend on who widened it.
    fn bits(self) -> usize {
        self.datum.value() << (usize::BITS - 8 * self.base.length() as u32)
    }

    /// Whether both hold the same bytes, however each is stored. This needs no `=` operator.
    pub fn is_identical(self, other: Value) -> bool {
        let (left, right, length) = (self.datum, other.of(self.base), self.base.length());
        if self.base.is_by_value() {
            self.bits() == other.bits()
        } else if length == -1
            && let Some((left, right)) = self.inline_bytes().zip(other.inline_bytes())
        {
            left == right
        } else {
            // SAFETY: both are of this length.
            unsafe { guarded(|| datum_image_eq(left, right, false, length.into())) }
        }
    }

    /// The same for identical values. Not for types of a fixed length that are passed by reference.
    pub fn hash_of_bytes(self) -> u64 {
        if self.base.is_by_value() { self.bits() as u64 } else { xxhash_rust::xxh3::xxh3_64(&self.as_bytes()) }
    }

    /// An arbitrary total order, in which only identical values tie. Not for types of a fixed length that are passed
    /// by reference.
    pub fn order_by_bytes(self, other: Value) -> Ordering {
        other.of(self.base);
        if self.base.is_by_value() { self.bits().cmp(&other.bits()) } else { self.as_bytes().cmp(&other.as_bytes()) }
    }
}
