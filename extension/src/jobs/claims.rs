//! A partition whose row this transaction has locked, with what its pass has listed.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap, VecDeque};

use uuid::Uuid;

use super::digests::{self, Digests};
use super::job;
use super::listing::Listing;
use super::occurrences;
use super::output::OWN;
use super::passes::pass::Pass;
use super::passes::step::{self, Effects, Evidence, Keys, Occasion};
use super::replace::candidates;
use super::replace::compared::Spelled;
use crate::pg::clock::Moment;
use crate::pg::convert::Jsonb;
use crate::pg::error::{Error, Result, raise};
use crate::pg::own_table::{self, IfLocked, OwnTable, Purpose};
use crate::pg::routine;
use crate::pg::row::{FromRow, Row, sql_row};

const MOST_SETS_KEPT: usize = 16;

/// A set of digests that a reading's next page will want.
#[derive(Clone, Copy, PartialEq)]
enum Kept {
    /// Its distinct keys, once it has gone past its total.
    Keys,
    /// The candidates that it has not listed yet.
    Unseen,
}

thread_local! {
    /// Each is under the nonce for the next page. A page that is rolled back never hands that out, so its set is not used.
    static KEPT: RefCell<VecDeque<((Uuid, Kept), digests::Set)>> = RefCell::default();
}

/// The case key of a partition's own pages. A key crosses as the text of its array.
pub const NO_CASE: &str = "{}";

/// It names its partition, so that the nonce needs no index and a page's update stays on its heap page.
#[derive(Clone, Copy)]
pub struct Token {
    pub partition: i64,
    pub nonce: Uuid,
}

impl Token {
    pub fn parse(text: Option<&str>) -> Result<Self> {
        let read = |(id, nonce): (&str, &str)| Some(Self { partition: id.parse().ok()?, nonce: nonce.parse().ok()? });
        text.and_then(|text| text.split_once(':')).and_then(read).ok_or_else(|| {
            let shown = text.map_or("NULL".into(), |text| format!("'{text:.100}'"));
            Error::invalid(format!("{shown} is not a token"))
                .hint("Pass the token from intake.claim_partition, or from the last page that was applied.")
        })
    }

    pub fn spell(self) -> String {
        format!("{}:{}", self.partition, self.nonce)
    }
}

sql_row! {
    /// Partitions that a run has reserved together; see `sql/jobs/reservations.sql`.
    pub struct Reservation {
        pub nonce: Uuid,
        pub job_id: i32,
        pub run_id: i64,
        pub reserved_at: Moment,
        pub partitions: Vec<i64>,
        pub revisions: Vec<i32>,
    }
}

impl Reservation {
    /// For each token whose reservation still holds: its run, and when it was made.
    pub fn holding(tokens: &[Token], claims: &[Claim]) -> HashMap<(i64, Uuid), (i64, Moment)> {
        let free = claims.iter().filter(|claim| claim.pass.holder.is_none());
        let revisions: HashMap<_, _> = free.map(|claim| (claim.pass.id, claim.revision)).collect();
        let nonces =
            Vec::from_iter(tokens.iter().filter(|it| revisions.contains_key(&it.partition)).map(|it| it.nonce));
        let found: Vec<Self> =
            if nonces.is_empty() { Vec::new() } else { routine::call("_reservations", &[("nonces", &nonces)]) };
        let reserved = found.iter().flat_map(|it| it.partitions.iter().zip(&it.revisions).map(move |each| (it, each)));
        let holding = reserved.filter(|(_, (id, revision))| revisions.get(id) == Some(revision));
        holding.map(|(it, (&id, _))| ((id, it.nonce), (it.run_id, it.reserved_at))).collect()
    }
}

sql_row! {
    /// A row of `intake._listing`.
    struct StoredListing {
        partition_id: i64,
        output: String,
        is_rereading: bool,
        digests: Digests,
        old_digests: Digests,
        scopes: Jsonb<Vec<Spelled>>,
        scope_digests: Vec<u64>,
    }
}

sql_row! {
    #[derive(Default)]
    struct ListedKeys {
        first: Digests,
        second: Digests,
        old: Digests,
    }
}

sql_row! {
    struct ListedScopes {
        by_page: Jsonb<Vec<Vec<Spelled>>>,
        digests: Vec<u64>,
    }
}

#[derive(Clone)]
pub struct Claim {
    pub pass: Pass,
    pub revision: i32,
    pub(super) has_stepped: bool,
    /// The nonce that it was found with.
    found_nonce: Option<Uuid>,
    /// Earlier calls may have stored listings, or rows to delete.
    has_stored: bool,
    /// What this call's page listed, by output, and whether that was in a second reading.
    listings: Vec<(String, bool, Listing)>,
    /// Those that outlive the pass; see `occurrences`.
    unsettled: Vec<(String, bool, Listing)>,
}

impl FromRow for Claim {
    fn from_row(row: &Row) -> Self {
        let pass = Pass::from_row(row);
        let (found_nonce, has_stored) = (pass.holder.map(|holder| holder.nonce), pass.progress.readings.is_some());
        let (listings, unsettled) = Default::default();
        Self { pass, revision: row.get("revision"), has_stepped: false, found_nonce, has_stored, listings, unsettled }
    }
}

fn with_partitions<T>(work: impl FnOnce(&OwnTable) -> T) -> T {
    own_table::open(c"_partition", Purpose::Write, work)
}

fn partition<'m>(partitions: &OwnTable<'m>, id: i64) -> Option<Row<'m>> {
    partitions.rows(c"_partition_pkey", &[&id], 1).pop()
}

impl Claim {
    /// Locks those of the partitions that no other session has locked.
    pub fn lock_free(ids: BTreeSet<i64>) -> Vec<Self> {
        with_partitions(|table| {
            let locked = ids.into_iter().filter_map(|id| table.lock(&partition(table, id)?, IfLocked::Skip));
            locked.map(|row| Self::from_row(&row)).collect()
        })
    }

    /// Waits for the partition, unless it has another token.
    pub fn lock(token: Token) -> Option<Self> {
        let has_no_other = |row: &Row| row.get::<Option<Uuid>>("nonce").is_none_or(|nonce| nonce == token.nonce);
        with_partitions(|table| {
            let found = partition(table, token.partition).filter(has_no_other)?;
            job::share(found.get("job_id"));
            table.lock(&found, IfLocked::Wait).filter(has_no_other).as_ref().map(Self::from_row)
        })
    }

    pub fn token(&self) -> Option<String> {
        self.pass.holder.map(|holder| Token { partition: self.pass.id, nonce: holder.nonce }.spell())
    }

    /// `listings` are those of the page that the evidence is about.
    pub fn step(&mut self, evidence: Evidence, listings: Vec<(String, Listing)>, occasion: Occasion) -> Effects {
        let mark = self.pass.opaque_mark.clone();
        let (pass, effects) = step::step(std::mem::take(&mut self.pass), evidence, occasion);
        (self.pass, self.has_stepped) = (pass, true);
        if effects.forgets_listings {
            self.listings.clear();
            occurrences::forget(self.pass.id);
            if std::mem::take(&mut self.has_stored) {
                routine::run("_forget_listings", &[("partitions", &vec![self.pass.id])]);
            }
        }
        if self.pass.opaque_mark != mark {
            self.unsettled.clear();
            routine::run("_settle_listings", &[("partition_id", &self.pass.id)]);
        }
        for (output, mut listing) in listings {
            if !listing.unsettled.0.is_empty() {
                let rows = Listing { digests: std::mem::take(&mut listing.unsettled), ..Listing::default() };
                self.unsettled.push((occurrences::unsettled_as(&output), false, rows));
            }
            if !effects.keeps_listing {
                continue;
            }
            if !listing.contents.0.is_empty() {
                let contents = Listing { digests: std::mem::take(&mut listing.contents), ..Listing::default() };
                self.listings.push((occurrences::listed_as(&output), self.pass.is_second_reading(), contents));
            }
            if listing.shape.is_some() || output == OWN && self.pass.watches_repeats() && listing.records > 0 {
                self.listings.push((output, self.pass.is_second_reading(), listing));
            }
        }
        effects
    }

    fn own_listing(&self, output: &str) -> Option<&Listing> {
        self.listings.iter().find(|(name, ..)| name == output).map(|(.., listing)| listing)
    }

    fn stored_keys(&self, output: &str) -> ListedKeys {
        let read = || routine::call("_listed_keys", &[("partition_id", &self.pass.id), ("output", &output)]);
        if self.has_stored { read() } else { ListedKeys::default() }
    }

    /// All that the pass has listed for a table, in both readings.
    pub fn listed(&self, output: &str) -> Listing {
        let mut listing = self.own_listing(output).cloned().unwrap_or_default();
        if self.has_stored {
            let ListedKeys { first, second, .. } = self.stored_keys(output);
            let scopes: ListedScopes =
                routine::call("_listed_scopes", &[("partition_id", &self.pass.id), ("output", &output)]);
            listing.digests.0.extend(first.0.into_iter().chain(second.0));
            listing.scopes.extend(scopes.by_page.0.into_iter().flatten());
            listing.scope_digests.extend(scopes.digests);
        }
        listing
    }

    fn take_kept(&self, kind: Kept) -> Option<digests::Set> {
        let wanted = (self.found_nonce?, kind);
        KEPT.with_borrow_mut(|kept| kept.remove(kept.iter().position(|it| it.0 == wanted)?)).map(|it| it.1)
    }

    fn keep(&self, kind: Kept, set: digests::Set) {
        KEPT.with_borrow_mut(|kept| {
            kept.truncate(MOST_SETS_KEPT - 1);
            self.pass.holder.map(|holder| kept.push_front(((holder.nonce, kind), set)))
        });
    }

    /// With `may_go_on`, the session keeps the keys for the next page.
    pub fn count_keys(&self, may_go_on: bool) -> Result<Keys> {
        let (is_second, nothing) = (self.pass.is_second_reading(), Listing::default());
        if !self.pass.watches_repeats() {
            return Ok(Keys::default());
        }
        let kept = self.take_kept(Kept::Keys);
        let stored = if kept.is_none() || is_second { self.stored_keys(OWN) } else { ListedKeys::default() };
        let (mut set, page) = (kept.unwrap_or_default(), self.own_listing(OWN).unwrap_or(&nothing));
        let before = digests::add(&mut set, if is_second { &stored.second } else { &stored.first })?;
        let distinct = digests::add(&mut set, &page.digests)?;
        let sum = set.iter().fold(0, |sum: u64, digest| sum.wrapping_add(*digest));
        let mut keys = Keys { distinct, has_grown: distinct > before, sum, missed: 0 };
        if is_second {
            let mut first = digests::Set::default();
            digests::add(&mut first, &stored.first)?;
            keys.missed = match self.pass.progress.asked {
                Some(_) => stored.old.0.iter().chain(&page.old_digests.0).filter(|it| !first.contains(it)).count(),
                None => set.difference(&first).count(),
            } as u64;
        }
        if may_go_on && keys.has_grown && distinct < self.pass.records(OWN) {
            self.keep(Kept::Keys, set);
        }
        Ok(keys)
    }

    /// Whether a second reading has listed all the rows that the first lacked.
    pub fn has_cleared_all(&self) -> bool {
        // Two tables may have the same keys.
        let of_output = |output: &str, digests: &Digests| {
            let salt = digests::of_text(output);
            Vec::from_iter(digests.0.iter().map(|digest| digest ^ salt))
        };
        let mut unseen = self.take_kept(Kept::Unseen).unwrap_or_else(|| {
            let mut unseen = digests::Set::default();
            for candidates in candidates::of(self.pass.id, NO_CASE) {
                unseen.extend(of_output(&candidates.output, &candidates.digests));
                for digest in of_output(&candidates.output, &self.stored_keys(&candidates.output).second) {
                    unseen.remove(&digest);
                }
            }
            unseen
        });
        for digest in self.listings.iter().flat_map(|(output, _, listing)| of_output(output, &listing.digests)) {
            unseen.remove(&digest);
        }
        let is_empty = unseen.is_empty();
        self.keep(Kept::Unseen, unseen);
        is_empty
    }

    /// Stores those that have stepped, with their listings.
    pub fn save_all(mut claims: Vec<Self>) {
        claims.retain(|claim| claim.has_stepped);
        if claims.is_empty() {
            return;
        }
        with_partitions(|table| {
            for claim in &claims {
                // It is locked, so only this transaction can have changed it.
                let locked = partition(table, claim.pass.id).filter(|row| row.get::<i32>("revision") == claim.revision);
                let error = || {
                    Error::untimely("a partition was changed while its page was written")
                        .hint("A trigger must not reopen or define the job that is writing.")
                };
                claim.pass.store(table, &locked.unwrap_or_else(|| raise(error())));
            }
        });
        let mut listings = Vec::new();
        for claim in claims {
            listings.extend(claim.listings.into_iter().chain(claim.unsettled).map(
                |(output, is_rereading, listing)| {
                    let Listing { digests, old_digests, scopes, scope_digests, .. } = listing;
                    let (partition_id, scopes) = (claim.pass.id, Jsonb(scopes));
                    StoredListing { partition_id, output, is_rereading, digests, old_digests, scopes, scope_digests }
                },
            ));
        }
        if !listings.is_empty() {
            routine::run("_keep_listings", &[("listings", &listings)]);
        }
    }
}
