//! JSON Pointers (RFC 6901).

/// The names that a pointer passes through.
pub fn steps(pointer: &str) -> Vec<String> {
    pointer.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~")).collect()
}

/// The pointer to a member of what `outer` points at.
pub fn join(outer: &str, name: &str) -> String {
    format!("{outer}/{}", name.replace('~', "~0").replace('/', "~1"))
}

/// The pointer that passes through these names.
pub fn through<S: AsRef<str>>(steps: impl IntoIterator<Item = S>) -> String {
    steps.into_iter().fold(String::new(), |outer, step| join(&outer, step.as_ref()))
}

/// The pointer that was meant by a path of another language, such as `$.data.items[0]`, `.data[].id` or `data/items`.
pub fn respell(path: &str) -> String {
    let path = path.trim().replace("[]", "[*]");
    let steps = path.trim_start_matches(['$', '#']).split(['.', '/', '[', ']']).filter(|step| !step.is_empty());
    let mut steps: Vec<_> = steps.map(|step| step.trim_matches(['\'', '"'])).collect();
    // A place names the list itself, where JSONPath names its elements.
    steps.pop_if(|last| *last == "*");
    through(steps)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_languages_are_respelled() {
        for (path, pointer) in [
            ("$.results[*]", "/results"),
            ("$", ""),
            ("$['data'].items[0].id", "/data/items/0/id"),
            (".orders[].lines[]", "/orders/*/lines"),
            ("data/items", "/data/items"),
            ("#/a~b", "/a~0b"),
        ] {
            assert_eq!(respell(path), pointer);
        }
        assert_eq!(steps(&join("/a", "~1/")), ["a", "~1/"]);
    }
}
