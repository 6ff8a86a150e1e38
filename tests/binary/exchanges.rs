//! What a session takes from outside while it runs: its files, and standard input.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};

use crate::{RTAP, rtap, run};

struct Session {
    child: Child,
    output: BufReader<ChildStdout>,
    name: String,
    folder: PathBuf,
}

impl Session {
    fn start(name: &str, script: &str) -> Session {
        let name = format!("test_{name}_{}", std::process::id());
        let ready =
            r#"probe begin { println(module_name()) } probe procfs("stop").write { exit() }"#;
        let mut command = Command::new(RTAP);
        command.args(["-m", &name, "-T", "60", "-e", script, "-E", ready]).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let user = Command::new("id").arg("-un").output().unwrap().stdout;
        let all = format!("/var/tmp/systemtap-{}", str::from_utf8(&user).unwrap().trim());
        let (output, folder) = (child.stdout.take().unwrap(), PathBuf::from(all).join(&name));
        let mut session = Session { child, output: BufReader::new(output), name, folder };
        assert_eq!(session.line(), session.name);
        session
    }

    fn line(&mut self) -> String {
        (&mut self.output).lines().next().unwrap().unwrap()
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.folder.join(file)).unwrap()
    }

    fn stop(mut self) {
        fs::write(self.folder.join("stop"), "\n").unwrap();
        assert!(self.child.wait().unwrap().success());
        assert!(!self.folder.exists());
    }
}

#[test]
fn each_reading_of_a_file_runs_its_probe() {
    let script = r#"global reads, level
        probe procfs("state/reads").read { $value = sprintln(++reads) }
        probe procfs("long").read { for (i = 0; i < 20000; i++) $value .= "0123456789" }
        probe procfs("level").read { $value = sprintln(level) }
        probe procfs("level").write { level = strtol($value, 10); print("set to ", $value) }"#;
    let mut session = Session::start("files", script);
    assert_eq!(fs::metadata(&session.folder).unwrap().permissions().mode() & 0o777, 0o700);
    for count in 1..=200 {
        assert_eq!(session.read("state/reads"), format!("{count}\n"));
    }
    assert_eq!(session.read("long"), "0123456789".repeat(20_000));
    for level in 1..=50 {
        fs::write(session.folder.join("level"), format!("{level}\n")).unwrap();
        assert_eq!(session.line(), format!("set to {level}"));
        assert_eq!(session.read("level"), format!("{level}\n"));
    }
    rtap(["-m", &session.name, "-e", "probe procfs.write {}"]).fails_with("another session");
    session.stop();
}

#[test]
fn a_name_cannot_leave_the_folder() {
    rtap(["-e", r#"probe procfs("../x").read {}"#]).fails_with("cannot name a file");
    rtap(["-m", "../x", "-e", "probe procfs.read {}"]).fails_with("cannot name a folder");
    rtap(["-e", r#"probe procfs.write { $value = "" }"#]).fails_with("only a `procfs` read probe");
}

#[test]
fn json_files_hold_any_text() {
    let script = r#"probe begin {
            json_set_prefix("shop")
            json_add_numeric_metric("sold", "Items \"sold\"", "count")
            json_add_string_metric("owner", "Who")
            json_add_array("tills", "Each till")
            json_add_array_numeric_metric("tills", "cash", "In the drawer", "")
            json_add_array_string_metric("tills", "clerk", "Who")
        }
        probe json_data {
            @json_output_data_start
            @json_output_numeric_value("sold", -3)
            @json_output_string_value("owner", "a\"\\\n\x01ż")
            for (till = 1; till <= 2; till++) {
                @json_output_array_numeric_value("tills", sprint(till), "cash", 10 * till)
                @json_output_array_string_value("tills", sprint(till), "clerk", "}")
            }
            @json_output_data_end
        }"#;
    let session = Session::start("json", script);
    let parsed = |file| serde_json::from_str::<serde_json::Value>(&session.read(file)).unwrap();
    let till = |id, cash| serde_json::json!({ "__id": id, "cash": cash, "clerk": "}" });
    let tills = [till("1", 10), till("2", 20)];
    let data = serde_json::json!({ "sold": -3, "owner": "a\"\\\n\x01ż", "tills": tills });
    assert_eq!([parsed("data.json"), parsed("data.json")], [data.clone(), data]);
    let metadata = parsed("metadata.json");
    assert_eq!(metadata["prefix"], "shop");
    assert_eq!(metadata["metrics"][0]["description"], "Items \"sold\"");
    assert_eq!(metadata["metrics"][2]["metrics"][1]["pointer"], "/clerk");
    session.stop();
}

#[test]
fn standard_input_comes_by_bytes_and_by_lines() {
    let script = r#"probe input.char { printf("<%s>", char) }
        probe input.line { printf("[%s]", line); if (line == "q\n") exit() }"#;
    let output = run(Command::new(RTAP).args(["-e", script]), b"ab\nq\nnever\n");
    assert_eq!(output.text(), "<a><b><\n>[ab\n]<q><\n>[q\n]");
}

#[test]
fn switching_files_loses_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let script =
        "probe oneshot { println(1); switch_file(); println(2); switch_file(); println(3) }";
    rtap(["-o", folder.path().join("log").to_str().unwrap(), "-e", script]).text();
    let texts =
        ["log", "log.1", "log.2"].map(|it| fs::read_to_string(folder.path().join(it)).unwrap());
    assert_eq!(texts, ["1\n", "2\n", "3\n"]);
    assert_eq!(rtap(["-e", script]).text(), "1\n2\n3\n");
}
