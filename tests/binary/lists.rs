//! `dedup` and `filter` on tables, JSON Lines and logs, asked line by line, and merged.

use std::io::{BufRead, BufReader, Write};

use crate::support::*;

#[test]
fn a_table_is_read_by_its_urls_and_its_rows_come_out_whole() {
    let (head, first) = ("Export;;\nName;Address;Note\n", "\"A; Ltd\";https://a.test/x;\"two\nlines\"\n");
    let scratch = Scratch::new();
    scratch.write("in.csv", format!("{head}{first}B;HTTPS://a.test/x#1;\n;;\nC;a.test/y;5\n").replace(";\n", ";\r\n"));
    let expected = format!("{head}{first}C;a.test/y;5\n");
    for line in ["dedup in.csv in.csv", "dedup --column address < in.csv", "dedup --column 2 in.csv"] {
        let ran = scratch.shell(&format!("$CRAWLER {line}")).exits(0);
        assert!(ran.stdout == expected && !ran.stderr.contains("warning"), "{ran:?}");
    }
    scratch.write("empty.csv", head);
    scratch.run("dedup empty.csv").exits(1).says("a heading and no rows");
    scratch.run("dedup in.csv --column nope").exits(1).says("give --column one of 1 (`Name`)");
    scratch.shell("$CRAWLER filter reserve f && $CRAWLER filter add f --file in.csv").exits(0).says("2 new");
    let asked = "n,url\n1,a.test/y\n2,a.test/z\n";
    assert_eq!(scratch.pipe("filter exists f --column url", asked).stdout, "n,url\n1,a.test/y\n");
    assert_eq!(scratch.pipe("dedup --keys raw --column id", "id,n\n7,1\n7,2\n").stdout, "id,n\n7,1\n");
    scratch.pipe("dedup", "https://a.test/x,5\nhttps://a.test/x,7\n").exits(0).says("looks like a table");
}

#[test]
fn json_lines_are_read_by_a_field() {
    let lines =
        ["{\"page\": {\"url\": \"a.test/x\"}, \"url\": \"b.test\"}\n", "{\"page\": {\"url\": \"a.test/x#y\"}}\n"];
    let scratch = Scratch::new();
    scratch.write("in.jsonl", lines.concat());
    assert_eq!(scratch.run("dedup in.jsonl --field page.url").exits(0).says("1 duplicate").stdout, lines[0]);
    assert_eq!(scratch.run("dedup in.jsonl").exits(0).says("line 2").says("no text in a field `url`").stdout, lines[0]);
    scratch.pipe("dedup", lines.concat()).exits(1).says("looks like JSON");
    let ids = "{\"id\": 12345678901234567890123}\n{\"id\": 12345678901234567890124}\n";
    assert_eq!(scratch.pipe("dedup --keys raw --field id", ids).exits(0).stdout, ids);
}

#[test]
fn a_quoted_line_break_is_part_of_its_cell() {
    let (scratch, site) = (Scratch::new(), Site::new(|_| page("")));
    for (number, delimiter) in [",", ";", "\t"].into_iter().enumerate() {
        let [first, second] = ["a", "b"].map(|path| site.url(&format!("/{path}{number}")));
        let note = "\"One, \"\"two\"\";\r\n\r\n# three\nand; more,\nstill\"";
        let table = format!("\"the\nnote\"{delimiter}url\n{note}{delimiter}{first}\nTwo{delimiter}{second}\n");
        scratch.write("in.csv", &table);
        assert_eq!(scratch.run("dedup in.csv").exits(0).says("2 new").stdout, table);
        scratch.run(&format!("filter reserve f{number}")).exits(0);
        scratch.run(&format!("filter add f{number} --file in.csv")).exits(0).says("2 new");
        scratch.run("run --seeds in.csv --delay 0").exits(0);
    }
    site.expect("/a0 /b0 /a1 /b1 /a2 /b2");
    scratch.write("in.csv", "url\n\"https://a.test/x\nsee above\"\nhttps://b.test/\n");
    scratch.run("dedup in.csv").exits(0).says("it holds more than a URL").says("1 new");
}

#[test]
fn json_that_is_no_list_is_named_with_its_fix() {
    let scratch = Scratch::new();
    for (json, fix) in [
        ("[\n  \"https:\\/\\/a.test\\/\"\n]", "jq -r"),
        ("[{\"url\": \"https://a.test/\"}]", "jq -r"),
        ("{\n  \"url\": \"https://a.test/\"\n}", "jq -r"),
        ("{\"url\": \"https://a.test/\"}\n", "--field url"),
    ] {
        scratch.write("in.json", json);
        assert_eq!(scratch.run("dedup in.json").exits(1).says("looks like JSON").says(fix).stdout, "");
        scratch.run("run --seeds in.json").exits(1).says("looks like JSON").says("jq -r");
    }
    scratch.pipe("dedup", "[::1]:8000\n").exits(0).says("1 new");
}

#[test]
fn a_quote_that_would_swallow_rows_of_a_tsv_is_named() {
    let scratch = Scratch::new();
    scratch.write("in.tsv", "url\ttitle\nhttp://a.test/1\t\"open\nhttp://a.test/2\tc\nhttp://a.test/3\t5\"\n");
    scratch.run("dedup in.tsv").exits(1).says("line 2: a quote is not closed");
}

#[test]
fn a_file_given_as_a_key_and_a_log_are_named_for_what_they_are() {
    let scratch = Scratch::new();
    scratch.write("list.txt", "127.0.0.1 - - [01/Jan/2026:10:00:00 +0000] \"GET /a HTTP/1.1\" 200 5\n");
    scratch.run("filter reserve f").exits(0);
    scratch.run("filter add f list.txt").exits(0).says("write --file list.txt");
    for line in ["dedup list.txt", "filter add f --file list.txt", "filter exists f --file list.txt"] {
        assert!(!scratch.run(line).exits(1).says("no line is a URL").stderr.contains("--seeds-column"));
    }
}

#[test]
fn another_program_can_ask_and_wait_for_each_line() {
    for (flags, questions) in [
        ("", [("a.test/x", "new"), ("", "invalid"), ("no url", "invalid"), ("a.test/x#y\r", "seen")]),
        ("--keys raw", [("1", "new"), ("2", "new"), ("", "invalid"), ("1", "seen")]),
        ("--column url", [("n,url", "invalid"), ("1,a.test", "new"), (",", "invalid"), ("2,a.test", "seen")]),
    ] {
        let scratch = Scratch::new();
        let mut running = scratch.start(&format!("dedup --mark {flags}"));
        let child = running.0.as_mut().unwrap();
        let (mut ask, mut answers) =
            (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
        for (question, expected) in questions {
            ask.write_all(format!("{question}\n").as_bytes()).unwrap();
            assert_eq!(answers.next().unwrap().unwrap(), expected, "{question}");
        }
    }
}

fn merge(kind: &str, place: &str) {
    let scratch = Scratch::new();
    let urls =
        |range: std::ops::Range<u32>| range.map(|number| format!("https://a.test/{number}\n")).collect::<String>();
    for (name, range) in [("a", 0..12_000), ("b", 8000..18_000), ("c", 50_000..69_000)] {
        scratch.pipe(&format!("dedup --filter {name} --capacity 20k {kind} {place}"), urls(range)).exits(0);
    }
    let count = |ran: Ran| ran.exits(0).json()["count"].as_u64().unwrap();
    for line in ["both a b", "both b", "a b"] {
        assert!(
            (17_800..18_200).contains(&count(scratch.run(&format!("filter merge {line} --json {place}")))),
            "{line}"
        );
    }
    scratch.run(&format!("filter merge a c {place}")).exits(1).says("more keys than their --capacity");
    for name in ["both", "a"] {
        assert!(scratch.pipe(&format!("filter exists {name} {place}"), urls(0..60_000)).stdout == urls(0..18_000));
    }
    scratch.run(&format!("filter reserve small --capacity 100 {kind} {place}")).exits(0);
    scratch.run(&format!("filter merge a small {place}")).exits(1).says("they differ in --capacity (100 and 20000)");
}

#[test]
fn filters_of_one_shape_are_merged() {
    merge("", "");
    merge("--fixed", "");
}

#[test]
#[ignore = "needs redis-server"]
fn filters_in_redis_are_merged() {
    for servers in [vec![Redis::new("")], Redis::cluster(2)] {
        merge("", &format!("--redis {}", servers[0].url()));
    }
}
