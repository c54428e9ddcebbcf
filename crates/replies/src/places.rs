//! Whether the places that a job names find anything. The database remembers that, and lets no pass conclude while one
//! of them has never done so.

use config::job::Job;
use config::reply::{List, Places, header_of};
use config::template::Variables;
use envelope::{Leaf, Role, loosely, scalar};
use readers::Records;
use readers::names::are_alike;
use readers::survey::has_records;

use super::outline;
use super::paging::Clues;
use super::reply::Reply;
use super::warnings::Warnings;

/// The subject under which the database remembers that the job's own list has had records.
pub const OWN_LIST: &str = "list";

/// Names of what describes a reply, and so is no cursor.
const DESCRIBING: &str = "kind object type status message msg context etag version request trace self title name date \
    time updated sync delta prev format code xmlns description language";

/// A list that the reply has under a similar name is no empty one, whatever the job has found before.
pub fn misnamed_list(job: &Job, reply: &Reply) -> Option<String> {
    let json = reply.json().filter(|_| !matches!(reply.total(), Ok(Some(0))))?;
    let also = job.also.iter().map(|also| (format!("also \"{}\"", also.name()), also.list()));
    let mut lists = std::iter::once(("reply.records".into(), job.list())).chain(also);
    lists.find_map(|(key, list)| {
        if !reply.lacks(list.places) {
            return None;
        }
        // At another depth. A list of `also` may share its name with the job's own.
        let moved = |place: &String| {
            let is_meant = |leaf: &Leaf| are_alike(leaf.name(), place.rsplit('/').next().unwrap_or_default());
            let leaves = outline::leaves(job, reply).into_iter().filter(|_| key == "reply.records");
            leaves.filter(is_meant).find(|leaf| has_records(leaf.source)).map(|leaf| leaf.place)
        };
        let meant =
            list.places.iter().find_map(|place| json.respelled(place, &has_records).or_else(|| moved(place)))?;
        Some(format!("{key} finds nothing at {}, and the reply has {meant}; write that", list.places.join(" or ")))
    })
}

/// If the reply has nothing at `places`, the place that was probably meant.
pub fn meant(job: &Job, reply: &Reply, places: &Option<Places>, role: Role) -> Option<String> {
    let (places, json) = (&places.as_ref().filter(|places| reply.lacks(&places.0))?.0, reply.json()?);
    let by_role = || outline::leaves(job, reply).into_iter().find(|leaf| leaf.gives(role));
    let respelled = places.iter().find_map(|place| json.respelled(place, &|source| role.can_use(source)));
    respelled.or_else(|| Some(by_role().filter(|_| !places.iter().any(|place| place.contains("/-1")))?.place))
}

/// Some sources want a slash in a name escaped, and others then find nothing.
pub fn escaped_slash(job: &Job, variables: &Variables) -> Option<String> {
    let name = job.request.url.as_ref()?.escaped_slash(variables)?;
    Some(format!("the / in {{{name}}} was sent as %2F, so to keep it write {{+{name}}}"))
}

/// Gathers what one page shows.
pub struct Search<'a> {
    pub job: &'a Job,
    pub places: &'a mut Warnings,
}

impl Search<'_> {
    /// `lack` is `None` if the place was found, and otherwise has what the reply offers instead.
    fn note(&mut self, subject: &str, key: &str, places: &[String], lack: Option<Option<String>>) {
        // The place of a mark is always ignored, but only as a sign of more.
        let is_named = |it: &String| it == key || places.contains(it) && key != "since.next";
        let is_ignored = self.job.paging.ignored().iter().any(is_named);
        self.places.weigh(subject, lack.is_some() && !is_ignored, || {
            let at = if places == [""] { String::new() } else { format!(" at {}", places.join(" or ")) };
            let usual = if places == [""] { "the reply is empty, so check the request" } else { "correct it" };
            let mend = lack.flatten().map_or(usual.into(), |meant| format!("the reply has {meant}; write that"));
            format!("{key} has never found anything{at}; {mend}, or if it is right write paging.ignore = [\"{key}\"]")
        });
    }

    /// Each place has a subject of its own, so that a new spelling has to prove itself.
    fn note_place(&mut self, key: &str, places: &[String], lack: Option<Option<String>>) {
        self.note(&format!("{key} {}", places.join(" or ")), key, places, lack);
    }

    /// For a page with no list where one was owed. `name` is that of a table of `also`.
    pub fn no_list(&mut self, name: Option<&str>, list: &List, reply: Option<&Reply>) {
        let nearby = reply.and_then(Reply::json).and_then(|json| list.places.iter().find_map(|it| json.neighbour(it)));
        let (subject, key) = name
            .map_or((OWN_LIST.into(), "reply.records".into()), |it| (format!("{OWN_LIST} {it}"), format!("also.{it}")));
        self.note(&subject, &key, list.places, Some(nearby.map(|place| format!("a list at {place}"))));
    }

    pub fn fields(&mut self, key: &str, list: &List, records: &Records) {
        for (name, selector) in list.fields.into_iter().flatten().filter(|_| records.count > 0) {
            let lack = records.unfilled.contains(name).then_some(None);
            self.note_place(&format!("{key}.fields.{name}"), std::slice::from_ref(selector), lack);
        }
    }

    pub fn named(&mut self, key: &str, place: &str, is_found: bool) {
        self.note_place(key, &[place.into()], (!is_found).then_some(None));
    }

    pub fn slashes(&mut self, reply: &Reply, variables: &Variables) {
        let (status, key) = (reply.response.status, "request.url");
        let Some(advice) = escaped_slash(self.job, variables).filter(|_| status == 404 || status.is_success()) else {
            return;
        };
        let is_lacking = status == 404 && !self.job.paging.ignored().iter().any(|it| it == key);
        self.places.weigh("escaped slash", is_lacking, || {
            format!("{key} has only found 404: {advice}, or if it is right write paging.ignore = [\"{key}\"]")
        });
    }

    /// Later pages may well lack what the first has, so only that one can show a lack.
    pub fn paging(&mut self, reply: &Reply, clues: &Clues, is_first: bool) {
        let job = self.job;
        for (key, given, role) in
            [("reply.total", &job.reply.total, Role::Total), ("paging.next", &job.paging.next, Role::Next)]
        {
            let Some(places) = given else { continue };
            if !reply.lacks(&places.0) {
                self.note_place(key, &places.0, None);
            } else if is_first && clues.count > 0 {
                let meant = meant(job, reply, given, role);
                let matters = match role {
                    Role::Total => job.expects_total,
                    _ => {
                        job.paging.is_linked()
                            && !clues.is_whole()
                            && (meant.is_some() || may_have_next(job, reply, places, clues))
                    }
                };
                matters.then(|| self.note_place(key, &places.0, Some(meant)));
            }
        }
    }

    /// A rule's place is absent from most replies, so only one that is there under another name counts as lacking.
    pub fn rules(&mut self, reply: &Reply) {
        let Some(json) = reply.json().filter(|_| !self.job.reply.format().has_rows()) else { return };
        for places in self.job.reply.rules.iter().flat_map(|rule| rule.conditions()).filter_map(|rule| rule.at.as_ref())
        {
            let meant = || places.0.iter().find_map(|place| json.respelled(place, &|source| source != "null"));
            if !reply.lacks(&places.0) {
                self.note_place("reply.rules", &places.0, None);
            } else if let Some(meant) = meant() {
                self.note_place("reply.rules", &places.0, Some(Some(meant)));
            }
        }
    }
}

/// A full page may have a next one, unless nothing in the reply could lead there.
fn may_have_next(job: &Job, reply: &Reply, places: &Places, clues: &Clues) -> bool {
    let could_be_cursor = |leaf: &Leaf| {
        let (name, text) = (loosely(leaf.name()), scalar(leaf.source).unwrap_or_default());
        let is_token = leaf.count().map_or(text.len() > 3 && !text.contains(' '), |count| count == clues.count);
        // A pair of cursors marks the edges of any page.
        is_token
            && !leaf.place.contains("/cursors/")
            && leaf.role().is_none()
            && !Role::is_size(&name)
            && !DESCRIBING.split_whitespace().any(|it| name.contains(it))
    };
    let is_out_of_sight =
        reply.json().is_none() || places.0.iter().any(|it| it.contains("/-1") || header_of(it).is_some());
    outline::sizes(job).iter().any(|(_, size)| *size == clues.count)
        && (is_out_of_sight || outline::leaves(job, reply).iter().any(could_be_cursor))
}
