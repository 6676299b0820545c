//! The many ways in which a rule file changes.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use super::*;

#[test]
fn files_are_added_edited_and_removed() {
    let t = with_widget();
    let engine = t.engine().rule("one", rule("one", "first")).start();
    wait_text(&t, "a-one", "first");
    engine.write_rule("two", rule("two", "first"));
    wait_text(&t, "a-two", "first");

    let writes = engine.writes_after(|| engine.edit_rule("one", "first", "second"));
    wait_text(&t, "a-one", "second");
    assert!(writes.iter().all(|write| !write.path.ends_with("a-two")), "{writes:#?}");
    engine.assert_quiet(|| engine.edit_rule("two", "first'", "first'\n  resync: 1h"));

    engine.assert_quiet(|| engine.remove_rule("one"));
    assert!(engine.rule("one").is_null());
    t.apply("{apiVersion: $GROUP/v1, kind: Widget, metadata: {name: b}}");
    wait_text(&t, "b-two", "first");
    engine.settle();
    assert!(t.exists("ConfigMap", "a-one") && !t.exists("ConfigMap", "b-one"));
}

/// Saves as editors do. None of it may look like a removal or a mistake.
fn follows_editors(t: &Test, engine: &Engine, file: &Path) {
    let beside = |name: &str| file.with_file_name(name);
    let save = |path: &Path, text| fs::write(path, t.expand(rule("one", text))).unwrap();
    wait_text(t, "a-one", "first");

    save(file, "in place");
    wait_text(t, "a-one", "in place");

    save(&beside("one.yaml.tmp"), "renamed over");
    fs::rename(beside("one.yaml.tmp"), file).unwrap();
    wait_text(t, "a-one", "renamed over");

    fs::write(beside(".one.yaml.swp"), [0xff, 0]).unwrap();
    symlink("someone@somewhere", beside(".#one.yaml")).unwrap();
    fs::rename(file, beside("one.yaml~")).unwrap();
    save(file, "backed up");
    wait_text(t, "a-one", "backed up");

    fs::remove_file(file).unwrap();
    save(file, "written anew");
    wait_text(t, "a-one", "written anew");
    assert_eq!(engine.logs("rule removed"), [Value::Null; 0]);
    engine.settle();
    assert_match(&engine.rule("one"), "{state: running, error: null}");
}

#[test]
fn editors_save_into_a_folder_of_rules() {
    let t = with_widget();
    let engine = t.engine().rule("one", rule("one", "first")).start();
    follows_editors(&t, &engine, &engine.rule_path("one"));

    engine.assert_quiet(|| {
        fs::rename(engine.rule_path("one"), engine.rule_path("moved")).unwrap();
        engine.wait_log("moved.yaml");
    });
    assert_eq!(engine.logs("rule removed"), [Value::Null; 0]);
}

#[test]
fn editors_save_over_a_single_rule_file() {
    let t = with_widget();
    let file = t.write("alone/one.yaml", rule("one", "first"));
    let engine = t.engine().args(&["--rules", file.to_str().unwrap()]).start();
    follows_editors(&t, &engine, &file);
}

#[test]
fn a_config_map_volume_swaps_its_folder() {
    let t = with_widget();
    let mut engine = t.engine().build();
    let volume = engine.rules_directory().to_owned();
    // As the kubelet does: fill a new folder, turn `..data` to it, mend the links, drop the old folder.
    let swap = |generation: u8, names: &[&str]| {
        let folder = format!("..{generation}");
        fs::create_dir(volume.join(&folder)).unwrap();
        for name in names {
            let text = t.expand(rule(name, &generation.to_string()));
            fs::write(volume.join(format!("{folder}/{name}.yaml")), text).unwrap();
        }
        symlink(&folder, volume.join("..data_tmp")).unwrap();
        fs::rename(volume.join("..data_tmp"), volume.join("..data")).unwrap();
        for name in ["one", "two"] {
            let link = volume.join(format!("{name}.yaml"));
            match (names.contains(&name), link.is_symlink()) {
                (true, false) => symlink(format!("..data/{name}.yaml"), link).unwrap(),
                (false, true) => fs::remove_file(link).unwrap(),
                _ => {}
            }
        }
        if generation > 1 {
            fs::remove_dir_all(volume.join(format!("..{}", generation - 1))).unwrap();
        }
    };
    swap(1, &["one"]);
    engine.start();
    wait_text(&t, "a-one", "1");
    swap(2, &["one", "two"]);
    wait_text(&t, "a-one", "2");
    wait_text(&t, "a-two", "2");
    swap(3, &["two"]);
    wait_text(&t, "a-two", "3");
    eventually("the rule to go", || engine.rule("one").is_null());
    wait_text(&t, "a-one", "2");
}

#[test]
fn the_last_good_version_outlives_any_damage() {
    let t = with_widget();
    let engine = t.engine().rule("one", rule("one", "good")).rule("two", rule("two", "good")).start();
    let (file, version) = (engine.rule_path("one"), engine.rule("one")["version"].take());
    let next = t.expand(rule("one", "next"));
    let write = |bytes: &[u8]| fs::write(&file, bytes).unwrap();
    let damages: [(&dyn Fn(), &str); 6] = [
        (&|| write(&next.as_bytes()[..next.len() - 4]), "one.yaml:13:"),
        (&|| write(b""), "is empty"),
        (&|| write(next.split_once("        metadata").unwrap().0.as_bytes()), "name"),
        (&|| write(b"a: \xff\xfe\xfd"), "UTF-8"),
        (&|| write(b"{apiVersion: v1, kind: ConfigMap}"), "one.yaml"),
        (&|| fs::remove_file(&file).and_then(|()| symlink("nowhere", &file)).unwrap(), "cannot be read"),
    ];
    for (index, (damage, complaint)) in damages.into_iter().enumerate() {
        engine.await_reload(damage);
        let error = || engine.rule("one")["error"].as_str().unwrap_or_default().to_owned();
        wait_until(complaint, error, |error| error.contains(complaint));
        assert_eq!(engine.rule("one")["version"], version);
        t.apply(format!("{{apiVersion: $GROUP/v1, kind: Widget, metadata: {{name: w{index}}}}}"));
        wait_text(&t, &format!("w{index}-one"), "good");
    }
    assert!(engine.proxy.find("DELETE", "").is_empty());
    assert_match(&engine.rule("two"), "{state: running, error: null}");

    engine.reload("one", &next);
    wait_text(&t, "a-one", "next");
    assert_match(&engine.rule("one"), "{state: running, error: null}");
}

#[test]
fn a_second_rule_of_one_name_does_not_displace_the_first() {
    let t = with_widget();
    let engine = t.engine().rule("one", rule("one", "original")).start();
    engine.assert_quiet(|| {
        engine.write_rule("copy", rule("one", "copy"));
        engine.wait_log("a rule named `one` is already defined in");
    });
    wait_text(&t, "a-one", "original");
    engine.remove_rule("one");
    wait_text(&t, "a-one", "copy");
}
