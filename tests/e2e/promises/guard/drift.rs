//! `onImmutable: recreate` serves edits of the parent and the rule, and never those of another writer.

use super::*;

#[test]
fn a_claim_that_was_grown_by_hand_is_kept_and_reported() {
    let t = Test::new();
    t.apply(
        "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: $NS}, provisioner: example.com/none,
          allowVolumeExpansion: true}",
    );
    let spec = with_key(CLAIM, "onImmutable: recreate")
        .replace("slow", "$NS")
        .replace("-data\"}", "-data\", labels: {team: \"{{default parent.spec.team 'none'}}\"}}");
    let mut engine = fleet(&t, &spec, 1);
    t.patch_status(PVC, "w0-data", "{phase: Bound, capacity: {storage: 1Gi}}");
    t.patch(PVC, "w0-data", "spec: {resources: {requests: {storage: 5Gi}}}");
    t.patch_status(PVC, "w0-data", "capacity: {storage: 5Gi}");
    let grown = || {
        t.patch(PVC, "w0-data", "spec: {resources: {requests: {storage: 5Gi}}}");
        assert_contains(&wait_reason(&t, "w0", "Invalid"), "Another writer changed it");
    };
    grown();

    // Each of these sends another manifest, which is refused for the size alone.
    widget(&t, "w0", "team: red");
    grown();
    edit_while_down(&mut engine, &with_setting(&spec.replace("team:", "squad:"), "maxReloadDeletions: 9"));
    grown();
    assert_no_deletes(&engine);
}

#[test]
fn an_edit_of_the_parent_still_recreates_a_claim() {
    let t = Test::new();
    let _engine = fleet(&t, &with_key(CLAIM, "onImmutable: recreate"), 1);
    widget(&t, "w0", "mode: ReadWriteMany");
    t.wait_match(PVC, "w0-data", "spec: {accessModes: [ReadWriteMany]}");
    wait_done(&t, "w0");
}
