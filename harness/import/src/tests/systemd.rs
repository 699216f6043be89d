//! A unit with its drop-ins and its scripts.

use super::{imported, texts};

const UNIT: &str = "[Service]\nEnvironment=N=1 B=2\nExecStart=vllm serve o/m --n ${N}\n";

fn case(number: u32, more: &str) -> String {
    format!("model: o/m, args: --n|{number}, env: {more}N={number}, command: vllm serve, gpus: 1")
}

#[test]
fn a_drop_in_adds_to_a_setting_or_takes_it_back() {
    let table = [
        ("Environment=N=2", case(2, "B=2|")),
        ("Environment=\nEnvironment=N=2", case(2, "")),
        ("UnsetEnvironment=B N=7", case(1, "")),
        ("EnvironmentFile=/etc/e\nEnvironment=N=2", case(3, "B=2|")),
        ("ExecStart=\nExecStart=vllm serve o/n --n ${N}", case(1, "B=2|").replace("o/m", "o/n")),
    ];
    for (settings, expected) in table {
        let text = format!("[Service]\n{settings}");
        let given = [("/in/a.service", UNIT), ("/in/a.service.d/x.conf", &text), ("/in/e", "N=3")];
        for (input, _) in &given[..2] {
            assert_eq!(imported(input, &given), [expected.as_str()], "{settings}");
        }
    }
}

#[test]
fn drop_ins_apply_in_systemd_s_order() {
    // In each row, the first drop-in decides.
    let table = [
        ("lib/a-b@c.service.d/9.conf", "lib/a-b@c.service.d/10.conf"),
        ("lib/service.d/2.conf", "etc/a-b@c.service.d/1.conf"),
        ("lib/a-b@c.service.d/1.conf", "lib/a-b@.service.d/1.conf"),
        ("lib/a-b@.service.d/1.conf", "lib/a-.service.d/1.conf"),
        ("lib/a-.service.d/1.conf", "etc/service.d/1.conf"),
        ("etc/a-b@.service.d/1.conf", "lib/a-b@c.service.d/1.conf"),
        ("lib/a-b@c.service.d/1.conf", "lib/a-b@c.service.d/2.conf.bak"),
        ("lib/a-b@c.service.d/1.conf", "lib/a-b@d.service.d/2.conf"),
    ];
    let place = |path: &str| format!("/in/{}", path.replacen('/', "/systemd/system/", 1));
    for (winner, loser) in table {
        let paths = ["lib/a-b@c.service", winner, loser].map(place);
        let given = [
            (&*paths[0], UNIT),
            (&paths[1], "[Service]\nEnvironment=N=2"),
            (&paths[2], "[Service]\nEnvironment=N=3"),
        ];
        assert_eq!(imported(&paths[0], &given), [case(2, "B=2|")], "{winner}");
    }
}

#[test]
fn a_template_gives_a_case_for_each_instance_with_drop_ins() {
    let given = [
        ("/in/a@.service", UNIT),
        ("/in/a@x.service.d/1.conf", "[Service]\nEnvironment=N=2"),
        ("/in/a@y.service.d/1.conf", "[Service]\nEnvironment=N=3"),
    ];
    assert_eq!(imported("/in/a@.service", &given), [case(2, "B=2|"), case(3, "B=2|")]);
}

#[test]
fn a_mistake_in_a_drop_in_is_named_with_its_file() {
    let table = [("ExecStart=vllm serve o/n", "second ExecStart"), ("Environment=\"N", "quote")];
    for (setting, expected) in table {
        let text = format!("[Service]\n{setting}");
        let given = [("/in/a.service", UNIT), ("/in/a.service.d/x.conf", &text)];
        let error = format!("{:#}", texts("/in/a.service", &given).unwrap_err());
        assert!(
            error.contains("line 2 of a.service.d/x.conf") && error.contains(expected),
            "{error}"
        );
    }
}

#[test]
fn installed_files_are_looked_for_beside_the_unit() {
    let script = "#!/bin/bash\n. \"$(dirname \"$0\")/settings\"\nexec vllm serve --config /etc/c.yaml --n $N";
    let given =
        [("/in/bin/run", script), ("/in/bin/settings", "N=2"), ("/in/c.yaml", "model: o/m")];
    for command in ["/srv/bin/run", "/bin/bash /srv/bin/run", "/usr/bin/env sh -c ./bin/run"] {
        let unit =
            format!("[Service]\nEnvironment=N=1\nWorkingDirectory=/srv\nExecStart={command}");
        assert_eq!(imported(&unit, &given), [case(2, "")], "{command}");
    }
    let error = texts("[Service]\nExecStart=/srv/run.sh", &[]).unwrap_err().to_string();
    assert!(error.contains("/srv/run.sh: it cannot be read here; put a copy"), "{error}");
}
