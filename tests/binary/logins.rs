//! Links that end a login, or act with it.

use crate::support::*;

on_both_stores! {
    links_that_act_are_set_aside_with_a_reason_until_they_are_let_in
}

fn site() -> Site {
    let home = "<a href=/users/sign_out>Bye</a> <a href=/x?a=1><img src=door.png></a> <a href=/x?a=1><b>Abmelden</b></a>
        <a href=/y title='Log out'></a> <a href=/item/1 data-method=delete>Delete</a> <a href=/cart rel=nofollow>Buy</a> <a href=/drop data-turbo-method=delete>Drop</a>
        <a href=/item/2 data-method=delete>Delete</a> <a href=/item/2>Show</a> <a href=/list>List</a> <a href=/old>Old</a>";
    Site::of([("/", text("text/html", home)), ("/list", page("/item/1")), ("/old", redirect("/logout"))])
}

fn links_that_act_are_set_aside_with_a_reason_until_they_are_let_in(scratch: &Scratch) {
    let site = site();
    scratch.crawl(&site, "--header 'Cookie: sid=1'").says("--follow-actions");
    site.expect("/ /item/1 /item/2 /list /old");
    for (path, words) in [("/users/sign_out", "log-out"), ("/x?a=1", "log-out"), ("/cart", "rel=nofollow")] {
        let reason = explain(scratch, &site.url(path))["reason"].to_string();
        assert!(reason.contains(words) && reason.contains("--follow-actions"), "{path}: {reason}");
    }
    scratch.crawl(&site, "--header 'Cookie: sid=1' --follow-actions");
    site.expect("/ /item/1 /item/2 /list /old /users/sign_out /x?a=1 /y /cart /drop /logout");
}

#[test]
fn without_a_login_every_link_is_followed() {
    let site = site();
    Scratch::new().crawl(&site, "--header 'Accept-Language: de'");
    site.expect("/ /item/1 /item/2 /list /old /users/sign_out /x?a=1 /y /cart /drop /logout");
}

#[test]
fn a_refresh_with_a_login_does_not_visit_a_known_log_out_page() {
    let (scratch, site) = (Scratch::new(), Site::of([("/", page("/logout /a"))]));
    scratch.crawl(&site, "");
    scratch.crawl(&site, "--refresh 0s --header 'Authorization: Bearer 1'");
    site.expect("/ /logout /a / /a");
}
