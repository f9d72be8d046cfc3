//! Help, completions and colour.

use crate::common::{Folder, Run, repo};

fn commands() -> Vec<String> {
    let help = Folder::new().run(&["--help"]).exits(0).stdout;
    let listed = help
        .split("Commands:\n")
        .nth(1)
        .unwrap()
        .lines()
        .take_while(|line| !line.is_empty());
    let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    names
        .filter(|name| !["", "help"].contains(name))
        .map(String::from)
        .collect()
}

#[cfg(target_os = "linux")]
#[test]
fn every_command_has_examples_and_they_run() {
    let folder = Folder::new();
    let read = |path| std::fs::read(repo(path)).unwrap();
    let model = String::from_utf8(read("examples/tour.ron")).unwrap();
    folder.write("model.ron", &model).write("graphs/model.ron", &model);
    folder.write("rules.ron", read("examples/plugins/kernels.ron"));
    folder.write("buffers.csv", "id,lower,upper,size\na,0,3,4\n");
    let relu =
        r#"(inputs: [(name: "x", type: "f32[4]")], nodes: [(op: "Relu", in: ["x"], out: ["y"])], outputs: ["y"])"#;
    folder
        .run_with_input(&["opt", "-", "-p", "", "-o", "model.onnx"], relu)
        .exits(0);
    for command in [String::new()].into_iter().chain(commands()) {
        let help = folder.shell(&format!("lowtide {command} --help")).exits(0).stdout;
        let examples = help
            .split_once("Examples:\n")
            .unwrap_or_else(|| panic!("`{command}` has no examples"))
            .1;
        // `tests/runtimes/test_target.py` runs the command that needs a runtime.
        for line in examples
            .lines()
            .take_while(|line| !line.is_empty() && command != "measure")
        {
            folder.shell(line).exits(0);
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn bash_completes_commands_and_flags() {
    let complete = |words: &str, at: usize| {
        let line = format!("COMP_WORDS=(lowtide {words}); COMP_CWORD={at}");
        let call = r#"_lowtide lowtide "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
        Folder::new()
            .shell(&format!(
                "lowtide completions bash > c && bash -c '. ./c; {line}; {call}'"
            ))
            .exits(0)
            .stdout
    };
    assert_eq!([complete("sw", 1), complete("opt --bud", 2)], ["sweep\n", "--budget\n"]);
}

#[test]
fn colour_is_for_text_on_a_terminal_unless_the_user_says_otherwise() {
    let folder = Folder::new();
    let tour = repo("examples/tour.ron");
    let run = |flags: &[&str], variables: &[&str]| -> Run {
        let mut command = folder.command(&[&["opt", &tour, "-p", "dce", "--budget", "1"], flags].concat());
        command
            .envs(variables.iter().map(|name| (name, "1")))
            .output()
            .unwrap()
            .into()
    };
    let plain = run(&[], &[]).stdout;
    let coloured = run(&["--save-report", "r.txt"], &["CLICOLOR_FORCE"]).stdout;
    assert!(
        !plain.contains('\x1b') && coloured.contains("\x1b[31mMISSED\x1b[0m"),
        "{coloured}"
    );
    assert_eq!(anstream::adapter::strip_str(&coloured).to_string(), plain);
    assert_eq!(folder.read("r.txt"), plain);
    assert_eq!(run(&[], &["CLICOLOR_FORCE", "NO_COLOR"]).stdout, plain);
    run(&["--format", "json"], &["CLICOLOR_FORCE"]).json();
    run(&["--skip", "nothing"], &["CLICOLOR_FORCE"])
        .exits(2)
        .says("\x1b[31merror:\x1b[0m unknown pass");
}

#[test]
fn a_line_break_in_a_name_never_reaches_the_terminal() {
    let graph = |operand: &str, size: &str| {
        format!(
            r#"(name: "g\nFORGED", inputs: [(name: "x\nFORGED", type: "f32[{size}]")], outputs: ["y\nFORGED"], nodes: [
                (op: "acme.Op\nFORGED", in: ["{operand}\nFORGED"], out: ["a\nFORGED"], types: ["f32[{size}]"]),
                (op: "Relu", name: "relu\nFORGED", in: ["a\nFORGED"], out: ["y\nFORGED"]),
            ])"#
        )
    };
    let folder = Folder::new();
    folder
        .write("good.ron", graph("x", "4"))
        .write("large.ron", graph("x", "8"));
    folder
        .write("bad.ron", graph("z", "4"))
        .write("unsized.ron", graph("x", r"'n\nFORGED'"));
    let lines: [&[&str]; 9] = [
        &["report", "good.ron"],
        &["report", "good.ron", "--analysis", "liveness"],
        &["report", "bad.ron"],
        &["report", "unsized.ron"],
        &["report", "good.ron", "--dim", "m\nFORGED=1"],
        &["opt", "good.ron", "--remarks", "--print-changed"],
        &["run", "good.ron"],
        &["verify", "good.ron", "large.ron"],
        &["diff", "good.ron", "large.ron"],
    ];
    for args in lines {
        let run = folder.run(args).says(r"\nFORGED");
        assert!(!(run.stdout + &run.stderr).contains("\nFORGED"), "{args:?}");
    }
}
