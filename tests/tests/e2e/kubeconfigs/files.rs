//! Finding the files, and reading their fields.

use super::*;

#[test]
fn a_list_of_kubeconfigs_may_have_missing_and_empty_files() {
    let desk = Desk::new("list");
    desk.both_fail(&["there is no file", "kubeconfigs-list/config"]);
    desk.set_cluster(json!({}));
    // As `kubectl config` leaves a file with no current context.
    fs::write(desk.dir.join("blank"), "current-context: ''\nusers: null\n").unwrap();
    fs::write(desk.dir.join("empty"), "").unwrap();
    let list =
        ["missing", "empty", "blank", "config"].map(|it| desk.dir.join(it).display().to_string());
    desk.both_work_with(&[("KUBECONFIG", format!(":{}:", list.join(":")))]);
}

#[test]
fn a_token_file_is_trimmed_and_empty_fields_are_not_set() {
    let desk = Desk::new("token");
    fs::write(desk.dir.join("token"), format!("{}\r\n", desk.token)).unwrap();
    for user in [
        json!({"tokenFile": "token"}),
        json!({"tokenFile": "token", "token": "", "username": "", "password": "", "as": ""}),
        json!({"token": desk.token, "tokenFile": "", "client-key": "", "client-certificate-data": ""}),
        json!({"token": desk.token, "tokenFile": "missing"}),
        json!({"token": "stale", "tokenFile": "token"}),
    ] {
        desk.set_user(user);
        desk.both_work();
    }
    desk.set_cluster(json!({"tls-server-name": "", "proxy-url": "", "certificate-authority": ""}));
    desk.both_work();

    desk.set_user(json!({"token": "hush\nhush"}));
    desk.both_fail(&["line break"]);
    desk.set_user(json!({"tokenFile": "missing"}));
    desk.both_fail(&["cannot read the tokenFile"]);
    desk.set_user(json!({"token": desk.token, "as": "nobody"}));
    desk.both_fail(&["nobody"]);
}

#[test]
fn a_server_with_no_scheme_is_understood_and_a_bad_one_is_named() {
    let desk = Desk::new("scheme");
    let bare = desk.cluster["server"]
        .as_str()
        .unwrap()
        .replace("https://", "");
    desk.set_cluster(json!({"server": bare}));
    desk.pennant_works();
    // With no CA it is plain HTTP, as for `kubectl proxy`.
    desk.set_cluster(json!({"server": bare, "certificate-authority-data": null}));
    desk.both_fail(&[]);
    for bad in ["/api", "ftp://me:hush@127.0.0.1", "https://127.0.0.1:99999"] {
        desk.set_cluster(json!({"server": bad}));
        desk.pennant_fails(&["its server must be"]);
    }
}
