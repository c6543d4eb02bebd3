//! Finding the files, and reading their fields.

use super::*;

#[test]
fn a_list_of_kubeconfigs_may_have_missing_and_empty_files() {
    let workstation = Workstation::new("list");
    workstation.both_fail(&["there is no file", "kubeconfigs-list/config"]);
    workstation.set_cluster(json!({}));
    // `kubectl config` leaves a file like this when there is no current context.
    fs::write(
        workstation.dir.join("blank"),
        "current-context: ''\nusers: null\n",
    )
    .unwrap();
    fs::write(workstation.dir.join("empty"), "").unwrap();
    let list = ["missing", "empty", "blank", "config"]
        .map(|it| workstation.dir.join(it).display().to_string());
    workstation.both_work_with(&[("KUBECONFIG", format!(":{}:", list.join(":")))]);
}

#[test]
fn a_token_file_is_trimmed_and_empty_fields_are_not_set() {
    let workstation = Workstation::new("token");
    fs::write(
        workstation.dir.join("token"),
        format!("{}\r\n", workstation.token),
    )
    .unwrap();
    for user in [
        json!({"tokenFile": "token"}),
        json!({"tokenFile": "token", "token": "", "username": "", "password": "", "as": ""}),
        json!({"token": workstation.token, "tokenFile": "", "client-key": "", "client-certificate-data": ""}),
        json!({"token": workstation.token, "tokenFile": "missing"}),
        json!({"token": "stale", "tokenFile": "token"}),
    ] {
        workstation.set_user(user);
        workstation.both_work();
    }
    workstation
        .set_cluster(json!({"tls-server-name": "", "proxy-url": "", "certificate-authority": ""}));
    workstation.both_work();

    workstation.set_user(json!({"token": "hush\nhush"}));
    workstation.both_fail(&["line break"]);
    workstation.set_user(json!({"tokenFile": "missing"}));
    workstation.both_fail(&["cannot read the tokenFile"]);
    workstation.set_user(json!({"token": workstation.token, "as": "nobody"}));
    workstation.both_fail(&["nobody"]);
}

#[test]
fn a_server_with_no_scheme_is_understood_and_a_bad_one_is_named() {
    let workstation = Workstation::new("scheme");
    let bare = workstation.cluster["server"]
        .as_str()
        .unwrap()
        .replace("https://", "");
    workstation.set_cluster(json!({"server": bare}));
    workstation.pennant_works();
    // With no CA, the server is taken to use plain HTTP, as `kubectl proxy` does.
    workstation.set_cluster(json!({"server": bare, "certificate-authority-data": null}));
    workstation.both_fail(&[]);
    for bad in ["/api", "ftp://me:hush@127.0.0.1", "https://127.0.0.1:99999"] {
        workstation.set_cluster(json!({"server": bad}));
        workstation.pennant_fails(&["its server must be"]);
    }
}
