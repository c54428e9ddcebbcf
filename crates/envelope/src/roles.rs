//! What a value in an envelope is for, by the names that APIs give to such values.

use crate::leaves::{Leaf, members};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// A cursor, or a link to the next page.
    Next,
    Total,
    /// A bare `count`: a total to some sources, and a page's size to others.
    Count,
    Pages,
    HasMore,
    IsLast,
    /// These two say whether the source gave up early. That it did not is no word on further pages.
    IsCut,
    IsDone,
    /// How many records the request asks for.
    Size,
}

/// Without its case and its punctuation, so that `next_page` and `nextPage` are the same.
pub fn loosely(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// The text of a string or a number.
pub fn scalar(source: &str) -> Option<String> {
    serde_json::from_str(source).ok().or_else(|| source.parse::<f64>().is_ok().then(|| source.into()))
}

pub fn flag(text: &str) -> Option<bool> {
    match &*text.trim_matches('"').to_lowercase() {
        "true" | "1" | "y" | "yes" => Some(true),
        "false" | "0" | "n" | "no" => Some(false),
        _ => None,
    }
}

/// A name as `loosely` gives it. Each list of words that it is tried against has spaces between them.
struct Name(String);

impl Name {
    fn is(&self, words: &str) -> bool {
        words.split_whitespace().any(|word| self.0 == word)
    }

    fn has(&self, words: &str) -> bool {
        words.split_whitespace().any(|word| self.0.contains(word))
    }

    fn ends(&self, words: &str) -> bool {
        words.split_whitespace().any(|word| self.0.ends_with(word))
    }

    fn is_made_of(&self, words: &str) -> bool {
        fn splits(rest: &str, words: &str) -> bool {
            rest.is_empty()
                || words.split_whitespace().filter_map(|it| rest.strip_prefix(it)).any(|it| splits(it, words))
        }
        self.0.len() < 40 && splits(&self.0, words)
    }

    /// About the service, or an echo of the request.
    fn is_aside(&self) -> bool {
        self.has("shard cluster ratelimit quota usage facet aggregation params parameters") || self.is("request stats")
    }

    fn is_for_another_way(&self) -> bool {
        self.has("prev before sync delta current self first csrf refresh xmlns tokencursor")
            || self.has("start") && !self.has("next")
    }

    fn leads_on(&self) -> bool {
        let is_next = self.has("next")
            && !self.has("date time attempt poll run retry reset billing payment invoice step label title");
        (is_next || self.has("continu resum lastevaluated")) && !self.is_for_another_way()
    }

    fn is_cursor(&self) -> bool {
        const ENDS: &str = "cursor cursormark bookmark marker scrollid pagetoken pagingtoken paginationtoken skiptoken \
            pagestate pagingstate searchafter lastseq lastkey";
        self.leads_on() || self.ends(ENDS) && !self.is_for_another_way()
    }

    fn counts_pages(&self) -> bool {
        self.is_made_of("x wp pagination total tot pages page count cnt number num nb no of last index")
            && (self.has("pages") || self.has("page") && self.has("count cnt tot last"))
            || self.is("maxpage")
    }

    fn counts_records(&self) -> bool {
        const WORDS: &str = "x wp odata pagination estimated approximate total tot count cnt number num nb of all full \
            results result records record items item elements rows row entries hits hit matches matched match found \
            objects docs documents data list size value filtered available search complete ad";
        let is_of_things = self.0.starts_with("total")
            && self.ends("s")
            && !self.ends("seconds ms millis minutes hours days bytes cents tokens credits points views sales errors");
        self.is_made_of(WORDS) && self.has("tot count cnt found hits match numresults nbresults listsize")
            || is_of_things
    }
}

impl Role {
    /// Whether a request's parameter of this name gives the size of a page.
    pub fn is_size(name: &str) -> bool {
        const WORDS: &str = "page per size limit max results result rows row records record items hits count num of \
            first last top take length batch ret return";
        let name = Name(loosely(name));
        !name.0.is_empty()
            && name.is_made_of(WORDS)
            && !name.is("page pagenum numpage firstpage lastpage firstrow row record result per of ret return batch")
    }

    fn of(leaf: &Leaf) -> Option<Self> {
        if leaf.place.starts_with("request:") {
            return Some(Self::Size);
        }
        let names = Vec::from_iter(
            leaf.place.rsplit(['/', ':', '@']).map(|name| Name(loosely(name))).filter(|it| !it.0.is_empty()),
        );
        let (name, outer) = names.split_first().filter(|_| !names.iter().any(Name::is_aside))?;
        let parent = outer.first().map_or("", |parent| &parent.0);
        let (with_parent, is_boolean) = (Name(format!("{parent}{}", name.0)), matches!(leaf.source, "true" | "false"));
        let is_flag = flag(leaf.source).is_some() || leaf.source == "null";
        Some(match name {
            _ if name.has("link rel") && names_next(leaf.source) => Self::Next,
            _ if name.has("prev") => return None,
            _ if is_flag && (name.has("hasmore hasnext nextpageexists") || name.ends("more")) => Self::HasMore,
            _ if is_flag && name.0.starts_with("more") => Self::HasMore,
            _ if is_boolean && name.is("last islast lastpage islastpage endofstream endoflist isend") => Self::IsLast,
            _ if is_flag && name.has("truncated incomplete exceededtransferlimit timedout") => Self::IsCut,
            _ if is_boolean && name.is("done complete iscomplete listcomplete") => Self::IsDone,
            _ if name.counts_pages() => Self::Pages,
            _ if name.is("count") => Self::Count,
            _ if name.counts_records() || name.is("value") && with_parent.counts_records() => Self::Total,
            // A pair of cursors marks the edges of any page, the last too.
            _ if name.is("after") && parent != "cursors" || name.is("more") => Self::Next,
            _ if name.is("offset") && leaf.source.starts_with('"') && leaf.count().is_none() => Self::Next,
            _ if name.is_cursor() && !with_parent.ends("tokencursor") => Self::Next,
            _ if name.has("date expir") => return None,
            _ if outer.iter().any(Name::leads_on) && !with_parent.is_for_another_way() => Self::Next,
            _ => return None,
        })
    }

    /// Whether a value in this role would change how far a list is read.
    pub fn can_use(self, source: &str) -> bool {
        match self {
            Self::Next if source.starts_with('[') => !members(source).is_empty(),
            Self::Next => source == "true" || scalar(source).is_some_and(|it| !["", "0", "-1"].contains(&it.trim())),
            Self::Total | Self::Count | Self::Pages | Self::Size => count(source).is_some(),
            Self::HasMore | Self::IsCut => flag(source) == Some(true),
            Self::IsLast | Self::IsDone => flag(source) == Some(false),
        }
    }
}

fn count(source: &str) -> Option<u64> {
    scalar(source)?.trim().replace(',', "").parse().ok()
}

/// Whether it is the relation "next", or an array of relations or links that has it.
fn names_next(source: &str) -> bool {
    let is_next_link = |link: &str| {
        let (members, is_relation) = (members(link), |name: &str| name.starts_with("rel"));
        members.iter().any(|(name, value)| is_relation(name) && *value == "\"next\"")
            && !members
                .iter()
                .any(|(name, value)| ["href", "url"].contains(&&**name) && ["null", "\"\""].contains(value))
    };
    let mut values = json_scanner::elements(source).unwrap_or(vec![source]).into_iter();
    values.any(|value| value == "\"next\"" || is_next_link(value))
}

impl Leaf<'_> {
    pub fn role(&self) -> Option<Role> {
        Role::of(self)
    }

    pub fn has_role(&self, role: Role) -> bool {
        self.role() == Some(role)
    }

    /// Whether it has that role, and a value that the role can use.
    pub fn gives(&self, role: Role) -> bool {
        self.has_role(role) && role.can_use(self.source)
    }

    pub fn count(&self) -> Option<u64> {
        count(self.source)
    }
}
