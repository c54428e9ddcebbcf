//! Safe, blocking wrappers for libpq. This is all of the driver's `unsafe`.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};

use pq_sys::{self as pq, ConnStatusType, ExecStatusType};

use super::Error;

const BINARY: c_int = 1;

/// Keywords and their values. A later one overrules an earlier, and `dbname` is a whole connection string.
pub type Parameters = Vec<(&'static str, String)>;

/// One of the parameters that this libpq knows.
pub struct Setting {
    pub keyword: String,
    pub variable: Option<String>,
    pub value: Option<String>,
}

pub fn major_version() -> i32 {
    // SAFETY: it gives a constant.
    unsafe { pq::PQlibVersion() / 10_000 }
}

/// # Safety
/// `text` must be null or terminated.
unsafe fn owned(text: *const c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().trim_end().into())
}

fn terminated(text: &str) -> Result<CString, Error> {
    CString::new(text).map_err(|_| Error::Client("text for the database cannot hold U+0000".into()))
}

unsafe extern "C" fn drop_notice(_: *mut c_void, _: *const c_char) {}

type Opener = unsafe extern "C" fn(*const *const c_char, *const *const c_char, c_int) -> *mut pq::PGconn;

pub struct Connection(*mut pq::PGconn);

impl Connection {
    fn by(opener: Opener, parameters: &Parameters) -> Result<Self, Error> {
        // This keeps OpenSSL from tearing itself down at exit, while another thread may still be closing a connection.
        openssl_sys::init();
        let pair = |(keyword, value): &(&str, String)| Ok([terminated(keyword)?, terminated(value)?]);
        let pairs: Vec<_> = parameters.iter().map(pair).collect::<Result<_, Error>>()?;
        let side = |side: usize| pairs.iter().map(|pair| pair[side].as_ptr()).chain([null()]).collect::<Vec<_>>();
        // SAFETY: two lists of terminated strings, each with a null at its end. libpq takes a null connection anywhere.
        Ok(Self(unsafe { opener(side(0).as_ptr(), side(1).as_ptr(), 1) }))
    }

    pub fn open(parameters: &Parameters) -> Result<Self, Error> {
        let connection = Self::by(pq::PQconnectdbParams, parameters)?;
        if !connection.is_open() {
            return Err(Error::Client(connection.complaint()));
        }
        // SAFETY: the connection is open, and the function does nothing.
        unsafe { pq::PQsetNoticeProcessor(connection.0, Some(drop_notice), null_mut()) };
        Ok(connection)
    }

    /// What a connection string, its service file and the variables come to.
    pub fn settings(string: &str) -> Result<Vec<Setting>, Error> {
        // libpq merges them only when it starts to connect. An invalid value stops it before it opens a socket.
        let (keyword, invalid) = ("target_session_attrs", "-");
        let stopped = Self::by(pq::PQconnectStartParams, &vec![("dbname", string.into()), (keyword, invalid.into())])?;
        let mut settings = Vec::new();
        // SAFETY: the list ends with an entry that has no keyword, and is freed after its strings are copied.
        unsafe {
            let first = pq::PQconninfo(stopped.0);
            let mut next = first;
            while let Some((entry, keyword)) = next.as_ref().and_then(|entry| Some((entry, owned(entry.keyword)?))) {
                let value = owned(entry.val).filter(|value| !value.is_empty());
                settings.push(Setting { keyword, variable: owned(entry.envvar), value });
                next = next.add(1);
            }
            pq::PQconninfoFree(first);
        }
        let was_read = settings.iter().any(|it| it.keyword == keyword && it.value.as_deref() == Some(invalid));
        if was_read { Ok(settings) } else { Err(Error::Client(stopped.complaint())) }
    }

    fn is_open(&self) -> bool {
        // SAFETY: a plain read of the connection.
        unsafe { pq::PQstatus(self.0) == ConnStatusType::CONNECTION_OK }
    }

    /// libpq's latest error message, on one line.
    fn complaint(&self) -> String {
        // SAFETY: the connection's own terminated message.
        let message = unsafe { owned(pq::PQerrorMessage(self.0)) }.unwrap_or_default();
        message.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    fn last_words(&self) -> Option<String> {
        // SAFETY: the connection's own terminated message.
        let message = unsafe { owned(pq::PQerrorMessage(self.0)) }?;
        Some(message.lines().next()?.strip_prefix("FATAL:")?.trim().into())
    }

    fn checked(&self, result: *mut pq::PGresult) -> Result<Rows, Error> {
        use ExecStatusType::*;
        let rows = Rows(result);
        // SAFETY: libpq takes a null result for a failure with no fields.
        let (status, field) =
            unsafe { (pq::PQresultStatus(result), |code: u8| owned(pq::PQresultErrorField(result, code.into()))) };
        match (status, field(b'C')) {
            (PGRES_TUPLES_OK | PGRES_COMMAND_OK | PGRES_EMPTY_QUERY, _) => Ok(rows),
            (PGRES_COPY_IN | PGRES_COPY_OUT, _) => Err(Error::Refused {
                sqlstate: "0A000".into(),
                message: "COPY cannot use STDIN or STDOUT here".into(),
                hint: None,
                routine: None,
            }),
            _ if !self.is_open() => Err(Error::Lost(self.last_words())),
            (_, Some(sqlstate)) => Err(Error::Refused {
                sqlstate,
                message: field(b'M').unwrap_or_default(),
                hint: field(b'H'),
                routine: field(b'R'),
            }),
            (_, None) => Err(Error::Client(self.complaint())),
        }
    }

    /// Runs any number of statements, and gives the rows of the last as text.
    pub fn run(&mut self, sql: &str) -> Result<Rows, Error> {
        // SAFETY: a terminated string.
        self.checked(unsafe { pq::PQexec(self.0, terminated(sql)?.as_ptr()) })
    }

    /// Gives the types of the statement's parameters.
    pub fn prepare(&mut self, name: &str, sql: &str) -> Result<Vec<u32>, Error> {
        let (name, sql) = (terminated(name)?, terminated(sql)?);
        // SAFETY: terminated strings, no types announced, and no parameter asked for that is not there.
        unsafe {
            self.checked(pq::PQprepare(self.0, name.as_ptr(), sql.as_ptr(), 0, null()))?;
            let described = self.checked(pq::PQdescribePrepared(self.0, name.as_ptr()))?;
            Ok((0..pq::PQnparams(described.0)).map(|at| pq::PQparamtype(described.0, at)).collect())
        }
    }

    /// Arguments and rows are in binary.
    pub fn run_prepared(&mut self, name: &str, arguments: &[Option<impl AsRef<[u8]>>]) -> Result<Rows, Error> {
        let bytes = || arguments.iter().map(|argument| argument.as_ref().map(AsRef::as_ref));
        let values: Vec<_> = bytes().map(|bytes| bytes.map_or(null(), |bytes| bytes.as_ptr().cast())).collect();
        let lengths = bytes().map(|bytes| c_int::try_from(bytes.map_or(0, <[u8]>::len))).collect::<Result<Vec<_>, _>>();
        let lengths = lengths.map_err(|_| Error::Client("a value is too large for the database".into()))?;
        let (name, formats, count) = (terminated(name)?, vec![BINARY; values.len()], values.len() as c_int);
        // SAFETY: each of the three lists has `count` elements, and each value its length.
        self.checked(unsafe {
            pq::PQexecPrepared(
                self.0,
                name.as_ptr(),
                count,
                values.as_ptr(),
                lengths.as_ptr(),
                formats.as_ptr(),
                BINARY,
            )
        })
    }

    pub fn canceller(&self) -> Canceller {
        // SAFETY: the result is a copy, which needs nothing of the connection.
        Canceller(unsafe { pq::PQgetCancel(self.0) })
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // SAFETY: it is not used again.
        unsafe { pq::PQfinish(self.0) }
    }
}

pub struct Canceller(*mut pq::PGcancel);

// SAFETY: libpq only reads it, and says that any thread may.
unsafe impl Send for Canceller {}
// SAFETY: as above.
unsafe impl Sync for Canceller {}

impl Canceller {
    /// Asks the server to cancel whatever the connection runs. That may fail, or come too late.
    pub fn cancel(&self) {
        let mut complaint = [0; 256];
        // SAFETY: the buffer has the announced length.
        unsafe { pq::PQcancel(self.0, complaint.as_mut_ptr(), complaint.len() as c_int) };
    }
}

impl Drop for Canceller {
    fn drop(&mut self) {
        // SAFETY: it is not used again.
        unsafe { pq::PQfreeCancel(self.0) }
    }
}

pub struct Rows(*mut pq::PGresult);

// SAFETY: a result is read-only, and needs nothing of its connection.
unsafe impl Send for Rows {}

impl Rows {
    pub fn count(&self) -> usize {
        // SAFETY: a plain read of the result.
        unsafe { pq::PQntuples(self.0) as usize }
    }

    pub(super) fn type_of(&self, column: usize) -> u32 {
        // SAFETY: libpq checks the column's number.
        unsafe { pq::PQftype(self.0, column as c_int) }
    }

    /// `None` for NULL, and where there is no such cell.
    pub(super) fn bytes(&self, row: usize, column: usize) -> Option<&[u8]> {
        let (row, column) = (row as c_int, column as c_int);
        // SAFETY: libpq calls a cell that is not there NULL. Any other has this length, and lasts as long as the result.
        unsafe {
            (pq::PQgetisnull(self.0, row, column) == 0).then(|| {
                let length = pq::PQgetlength(self.0, row, column) as usize;
                std::slice::from_raw_parts(pq::PQgetvalue(self.0, row, column).cast(), length)
            })
        }
    }
}

impl Drop for Rows {
    fn drop(&mut self) {
        // SAFETY: it is not used again.
        unsafe { pq::PQclear(self.0) }
    }
}
