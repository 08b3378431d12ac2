//! The parser of lock keys, and the other text that is refused before it becomes a request.

use std::collections::BTreeSet;

use proptest::{collection::vec, prelude::*};
use rowlock::{Resource, Rows, Xid};

use crate::stage::{seeded, told};

fn pairs(rows: &Rows) -> BTreeSet<(&str, &str)> {
    rows.iter().collect()
}

#[test]
fn a_lock_key_gives_back_the_rows_that_it_was_written_from() {
    let table = "[a-cA-C_.订]{1,3}";
    let pk = prop_oneof![4 => "[0-2a:^'张][0-2a: ]{0,3}", 1 => " {0,2}"];
    let segments = vec((table, vec(pk, 0..5), "; ?;|;"), 0..6);
    let outcome = seeded(1000).run(&segments, |segments| {
        let (mut key, mut expected) = (String::new(), BTreeSet::new());
        for (table, pks, end) in &segments {
            key += &format!("{table}:{}{end}", pks.join(","));
            let named = pks.iter().filter(|pk| !pk.trim().is_empty());
            expected.extend(named.map(|pk| (table.as_str(), pk.as_str())));
        }
        let rows: Rows = key.parse()?;
        prop_assert_eq!(rows.len(), expected.len());
        prop_assert_eq!(&pairs(&rows), &expected);
        prop_assert_eq!(rows, Rows::from_pairs(expected)?);
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn any_text_is_accepted_exactly_if_each_segment_starts_with_a_table() {
    let outcome = seeded(3000).run(&"[ab1:;, é\\x00]{0,12}", |key| {
        let has_table = |segment: &str| segment.trim().find(':').is_some_and(|colon| colon > 0);
        let is_sound = !key.contains('\0')
            && key.split(';').all(|segment| segment.trim().is_empty() || has_table(segment));
        let expected = if is_sound { "parsed" } else { "invalid: lock_key" };
        prop_assert_eq!(told(key.parse::<Rows>(), "parsed"), expected);
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn a_segment_without_a_table_spoils_the_whole_key_and_is_quoted() {
    for (key, segment) in
        [("paint:B;blue;orders:9", "blue"), ("orders", "orders"), ("orders:1;:2", ":2")]
    {
        let refusal = key.parse::<Rows>().unwrap_err();
        assert_eq!(refusal.code(), "invalid");
        assert!(refusal.to_string().contains(&format!("\"{segment}\"")), "{refusal}");
    }
}

#[test]
fn a_nul_is_refused_anywhere() {
    assert_eq!(told("files:a\0b".parse::<Rows>(), ""), "invalid: lock_key");
    assert_eq!(told(Rows::from_pairs([("files", "a\0b")]), ""), "invalid: rows");
    assert_eq!(told(Rows::from_pairs([("fi\0les", "a")]), ""), "invalid: rows");
    assert_eq!(told("a\0".parse::<Xid>(), ""), "invalid: xid");
    assert_eq!(told("a\0".parse::<Resource>(), ""), "invalid: resource_id");
}

#[test]
fn no_two_rows_can_share_a_row_key() {
    let part = || "[a^]{1,5}";
    let outcome = seeded(3000).run(&(part(), part(), part()), |(place, table, pk)| {
        if place.parse::<Resource>().is_ok() && Rows::from_pairs([(&table, &pk)]).is_ok() {
            let key = format!("{place}^^^{table}^^^{pk}");
            let cuts = || (0..key.len()).filter(|&at| key[at..].starts_with("^^^"));
            let readings = cuts().flat_map(|a| cuts().map(move |b| (a, b))).filter(|&(a, b)| {
                a + 3 <= b
                    && key[..a].parse::<Resource>().is_ok()
                    && Rows::from_pairs([(&key[a + 3..b], &key[b + 3..])]).is_ok()
            });
            prop_assert_eq!(readings.count(), 1);
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn an_empty_name_is_refused() {
    assert_eq!(told("".parse::<Xid>(), ""), "invalid: xid");
    assert_eq!(told("".parse::<Resource>(), ""), "invalid: resource_id");
    assert_eq!(told(Rows::from_pairs([(" ", "1")]), ""), "invalid: rows");
}

#[test]
fn a_bounded_parse_counts_different_rows() {
    assert_eq!(told(Rows::parse_at_most("t:1,2,1,2;t:2", 2), "parsed"), "parsed");
    assert_eq!(told(Rows::parse_at_most("t:1,2,3", 2), "parsed"), "too_large: max_rows");
}

#[test]
fn control_characters_do_not_reach_a_message() {
    let message = "\u{1b}[2J\nhello".parse::<Rows>().unwrap_err().to_string();
    assert!(message.contains("hello") && !message.contains(char::is_control), "{message:?}");
}
