//! What the user is told about their pictures, and the flags that overrule it.

use lowburn_data::pixels::Rgb;

use super::TINY;
use crate::harness::Sandbox;

#[test]
fn what_was_understood_is_printed_and_the_flags_that_overrule_it_are_kept_for_resuming() {
    let here = Sandbox::new();
    for level in 0..4 {
        here.write(&format!("disk/far/{level}.png"), Rgb::from_fn(8, 8, |_, _| [level * 60; 3]).to_png());
    }
    here.write("lists/all.csv", b"n;tree;site;is_valid\n0;d\xb9b;x;0\n1;wi\xb9z;x;0\n2;d\xb9b;y;0\n3;d\xb9b;y;1\n");
    here.run("check image --data lists/all.csv").exits(1).says("--root");
    let data = "image --data lists/all.csv --root disk --file-column n --encoding windows-1250 --value-range -1,2.5";
    here.run(&format!("check {data}")).exits(1).says("--label-column");
    for command in ["check", &format!("train {TINY} --max-steps 1 --out run")] {
        let (verb, flags) = command.split_once(' ').unwrap_or((command, ""));
        let outcome = here.run(&format!("{verb} {data} --label-column tree {flags}")).ok();
        let outcome = outcome.says("windows-1250").says("labels from `tree`").says("not used: `site`");
        outcome.says("training 3, validation 1").says("`dąb` 3, `wiąz` 1");
    }
    here.run("train image --resume --max-steps 2 --out run").ok().says("labels from `tree`");
    assert_eq!(here.curve("run", "samples"), [3.0, 6.0]);
}
