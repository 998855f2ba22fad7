//! The manual keeps up with the code, and its links lead somewhere.
//!
//! `tests/runtimes/test_manual.py` runs its examples.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

fn read(path: &str) -> String {
    fs::read_to_string(format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[test]
fn each_runtime_function_has_a_row() {
    let page = read("docs/cann-functions.md");
    let rows: String = page.lines().filter_map(|line| line.split('|').nth(1)).collect();
    let headers = read("include/acl/acl_rt.h") + &read("include/acl/acl_base_rt.h");
    let functions: Vec<_> = headers
        .lines()
        .filter(|line| line.starts_with(char::is_lowercase))
        .filter_map(|line| line.split_once('(')?.0.rsplit([' ', '*']).next())
        .filter(|name| name.starts_with("acl"))
        .collect();
    assert!(functions.contains(&"aclrtMalloc") && functions.contains(&"aclGetRecentErrMsg"));
    let missing: Vec<_> = functions.iter().filter(|name| !rows.contains(&format!("`{name}`"))).collect();
    assert!(missing.is_empty(), "docs/cann-functions.md has no row for {missing:?}");
}

#[test]
fn each_error_number_follows_its_name() {
    let is_gap = |c: char| !c.is_alphanumeric() && c != '_';
    let headers = read("include/acl/acl_base_rt.h") + &read("include/acl/error_codes/rt_error_codes.h");
    let words: Vec<_> = headers.split(is_gap).filter(|word| !word.is_empty()).collect();
    let names: HashMap<_, _> = words
        .windows(2)
        .filter(|pair| {
            pair[0].starts_with("ACL_ERROR_") && pair[1].len() == 6 && pair[1].parse::<u32>().is_ok()
        })
        .map(|pair| (pair[1], pair[0]))
        .collect();
    assert_eq!(names["100000"], "ACL_ERROR_INVALID_PARAM");
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    for page in files.filter(|file| file.extension().is_some_and(|kind| kind == "md")) {
        for line in prose(&fs::read_to_string(&page).unwrap()).lines() {
            for (number, name) in line.split(is_gap).filter_map(|word| names.get_key_value(word)) {
                assert!(line.contains(&format!("`{name}` ({number})")), "{page:?} lacks {name} in: {line}");
            }
        }
    }
}

fn prose(page: &str) -> String {
    page.split("```").step_by(2).collect()
}

/// As GitHub names a heading.
fn anchor(heading: &str) -> String {
    let is_kept = |c: &char| c.is_alphanumeric() || " -_".contains(*c);
    heading
        .trim_start_matches('#')
        .trim()
        .to_lowercase()
        .chars()
        .filter(is_kept)
        .collect::<String>()
        .replace(' ', "-")
}

#[test]
fn each_page_is_linked_and_each_link_has_its_file_and_heading() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).canonicalize().unwrap();
    let (mut pages, mut broken) = (vec![root.join("README.md")], Vec::new());
    let mut visited = 0;
    while let Some(page) = pages.get(visited).cloned() {
        visited += 1;
        let prose = prose(&fs::read_to_string(&page).unwrap());
        let links = prose.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading =
                |text: String| text.lines().any(|line| line.starts_with('#') && anchor(line) == heading);
            match target.canonicalize() {
                Ok(target) if heading.is_empty() || fs::read_to_string(&target).is_ok_and(has_heading) => {
                    if file.ends_with(".md") && !pages.contains(&target) {
                        pages.push(target);
                    }
                }
                _ => broken.push(format!("{}: {link}", page.display())),
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
    for entry in fs::read_dir(root.join("docs")).unwrap() {
        let path = entry.unwrap().path();
        assert!(
            path.extension().is_none_or(|kind| kind != "md") || pages.contains(&path),
            "no link leads to {path:?}"
        );
    }
}
